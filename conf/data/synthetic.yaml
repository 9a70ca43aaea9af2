# Circles, squares and triangles, drawn at the size that the model takes.
defaults:
  - custom
  - _self_

format: synthetic
min_size: 128
image_size: 64

# Generated from anydet.datasets.settings.DataSettings, only: synthetic
synthetic:
  train_images: 1000
  val_images: 100
  max_objects: 4
