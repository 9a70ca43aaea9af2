# The groups that decide a training step. train and benchmark share them.
defaults:
  - model: maskrcnn_small
  - data: synthetic
  - accelerator: auto
  - precision: auto
  - optimizer: adamw
  - schedule: cosine
