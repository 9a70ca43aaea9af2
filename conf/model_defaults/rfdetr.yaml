# @package _global_
defaults:
  - detr
  - _self_

ema_decay: 0.993
augment: {scales: [1.0]}  # every image is stretched to model.resolution
