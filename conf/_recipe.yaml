# What decides a training step. train and benchmark share it.
defaults:
  - _augment
  - model: maskrcnn_small
  - data: synthetic
  - accelerator: auto
  - precision: auto
  - optimizer: adamw
  - schedule: cosine
  - _self_

ema_decay: null                 # such as 0.999; the average is what gets validated and saved

finetune:
  train: auto                   # heads, all, or a number of backbone stages
  backbone_lr_factor: 1.0
  unfreeze_at: null             # the fraction of the run from which everything trains

trainer:
  devices: 1
  num_nodes: 1
  gradient_clip_val: 10.0
