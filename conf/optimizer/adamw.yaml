kind: adamw
lr: null              # the peak rate, used as given
base_lr: 0.001        # without lr: this, times the square root of global batch / base_batch_size
base_batch_size: 16
weight_decay: 0.05
momentum: 0.9         # the first beta
fused: null           # one kernel for the update; by default wherever the device can
