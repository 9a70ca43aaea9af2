# @package _global_
# Source: detectron2, RetinaNet R50-FPN 1x. Published there: 37.4 box AP.
# Differs: timm's ResNet-50 weights for MSRA's; torchvision's anchor rounding; one scale per batch;
# positives counted over all devices; no decay on biases.
defaults:
  - override /model: retinanet
  - override /data: coco
  - override /optimizer: sgd
  - override /schedule: step

model:
  backbone: {norm: frozen}
  extra_levels_from: backbone
  loss_normalizer: running
augment: {scales: [0.8, 0.84, 0.88, 0.92, 0.96, 1.0]}  # 640 to 800
finetune: {train: 3}
optimizer: {base_lr: 0.01, base_batch_size: 16}
schedule:
  images: 1440000                   # 90,000 steps of 16
  warmup: 0.01111111                # 1,000
  drops: [0.66666667, 0.88888889]   # 60,000 and 80,000
trainer: {gradient_clip_val: null}
