# The learning rate follows the square root of the global batch.
# Generated from anydet.training.optim.OptimizerSettings, without: nesterov
kind: adamw                     # or sgd, or the name of any of timm's optimisers
lr: null                        # the peak learning rate, used as given
base_lr: 0.001                  # without lr: the one at base_batch_size, scaled to the batch
base_batch_size: 16
weight_decay: 0.05
layer_decay: null               # a layer's learning rate over the next's
momentum: 0.9                   # or the first beta
muon_heads: false               # with adamw: Muon for the hidden convolutions outside the backbone
fused: null                     # one kernel for the update; by default wherever the device can
