kind: sgd
lr: null              # the peak rate, used as given
base_lr: 0.02         # without lr: this, times global batch / base_batch_size
base_batch_size: 16
weight_decay: 0.0001
momentum: 0.9
nesterov: false
fused: null           # one kernel for the update; by default wherever the device can
