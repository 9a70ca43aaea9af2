# @package _global_
# Source: NVIDIA DeepLearningExamples, TensorFlow2/Segmentation/MaskRCNN, the script that Intel's
# TF2 example also runs. Published by NVIDIA, with AMP: 37.95 box AP, 34.43 mask AP.
# Differs: timm's ResNet-50 weights; the rate follows the global batch, where the script uses 0.04
# on any device count; one Huber delta for both box losses; torchvision's anchors and RoIAlign.
defaults:
  - override /model: maskrcnn
  - override /data: coco
  - override /optimizer: sgd
  - override /schedule: step

model:
  backbone: {norm: frozen}
  aligned_rois: true
  rpn: {train_proposals: 1000}
data: {min_size: 832, max_size: 1344, canvas: [832, 1344], batch_size: 4}
augment: {scales: [1.0]}
finetune: {train: 3}
optimizer: {base_lr: 0.04, base_batch_size: 32}
schedule:
  warmup: 0.025                     # 0.3 epochs
  start_factor: 0.0
  drops: [0.66666667, 0.83333333]   # 8 and 10 epochs
trainer: {max_epochs: 12, gradient_clip_val: null}
