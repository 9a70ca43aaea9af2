# @package _global_
# Chooses the model, the sizes, the augmentation and the length from the labels and the device.
# Give data.root, and budget_minutes if the run must end on time. Any key that you give wins.
defaults:
  - override /data: custom

auto_settings: true
