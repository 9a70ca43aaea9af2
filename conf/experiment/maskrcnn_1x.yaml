# @package _global_
# Source: detectron2, Mask R-CNN R50-FPN 1x. Published there: 38.6 box AP, 35.2 mask AP.
# Differs: timm's ResNet-50 weights for MSRA's; 2 x 2 RoIAlign samples for an adaptive count;
# torchvision's anchor rounding and mask pasting; one scale per batch; no decay on biases.
defaults:
  - override /model: maskrcnn
  - override /data: coco
  - override /optimizer: sgd
  - override /schedule: step

model:
  backbone: {norm: frozen}
  aligned_rois: true
  box_loss: {kind: l1}
  rpn: {train_proposals: 1000}
augment: {scales: [0.8, 0.84, 0.88, 0.92, 0.96, 1.0]}  # 640 to 800
finetune: {train: 3}
optimizer: {base_lr: 0.02, base_batch_size: 16}
schedule:
  images: 1440000                   # 90,000 steps of 16
  warmup: 0.01111111                # 1,000
  drops: [0.66666667, 0.88888889]   # 60,000 and 80,000
trainer: {gradient_clip_val: null}
