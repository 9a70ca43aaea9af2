# @package _global_
# A classifier for hand signs, or any class folders that a mirror would change. Give data.root.
# It follows no published recipe, and has no published score.
defaults:
  - override /model: classifier
  - override /data: custom
  - override /schedule: onecycle

data: {image_size: 128, resize: pad}
augment: {hflip: 0.0}
trainer: {max_epochs: 10}
