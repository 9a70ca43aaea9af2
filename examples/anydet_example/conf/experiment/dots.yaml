# @package _global_
defaults:
  - override /model: centers
  - override /data: custom

data: {format: dots, min_size: 96, batch_size: 8}
trainer: {max_steps: 150}
optimizer: {lr: 0.005}
callbacks:
  largest_gradient:
    _target_: anydet_example.gradient_norm.LargestGradient
