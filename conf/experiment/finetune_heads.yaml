# @package _global_
# Trains everything but the backbone on your own classes, like layers="heads" in Matterport's
# Mask R-CNN. Give data.root, and model.weights to start from a checkpoint. It has no published AP.
# Differs: AdamW with a cosine for SGD at a constant 0.001.
defaults:
  - override /model: maskrcnn
  - override /data: custom

model: {weights: torchvision}
finetune: {train: heads}
optimizer: {base_lr: 0.0005}
