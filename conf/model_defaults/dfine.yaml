# @package _global_
defaults:
  - detr
  - _self_

ema_decay: 0.9999  # the average starts with a short memory, which grows with the run
augment: {scales: [1.0]}  # every image is stretched to model.resolution
