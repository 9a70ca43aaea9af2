# The learning rate follows the global batch.
kind: sgd
base_lr: 0.02
weight_decay: 0.0001

# Generated from anydet.training.optim.OptimizerSettings, without: muon_heads
lr: null                        # the peak learning rate, used as given
base_batch_size: 16
layer_decay: null               # a layer's learning rate over the next's
momentum: 0.9                   # or the first beta
nesterov: false
fused: null                     # one kernel for the update; by default wherever the device can
