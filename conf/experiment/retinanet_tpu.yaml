# @package _global_
# Source: TensorFlow Model Garden, official/legacy/detection (retinanet_config.py, base_config.py).
# Those files publish no AP. The global batch is 64 on eight devices.
# Differs: timm's ResNet-50 weights; no batch norm in the pyramid; group norms in the towers for
# a batch norm per level; torch's norm momentum and epsilon; torchvision's anchor rounding; no
# limit of 100 objects an image.
defaults:
  - override /model: retinanet
  - override /data: coco
  - override /optimizer: sgd
  - override /schedule: step
  - override /precision: bf16

model:
  backbone: {norm: batch}
  head_norm: group
  negative_iou: 0.5
  focal_gamma: 1.5
  box_loss: {kind: huber, delta: 0.1, weight: 1.25}  # its 50, times delta, over 4 coordinates
  loss_normalizer: batch
  test_candidates: 5000
data: {min_size: 640, max_size: 640, canvas: [640, 640], batch_size: 8}
augment: {scales: [1.0]}
finetune: {train: all}
optimizer: {base_lr: 0.08, base_batch_size: 64, nesterov: true}
schedule:
  images: 1440000                   # 22,500 steps of 64
  warmup: 0.02222222                # 500
  start_factor: 0.08375             # from 0.0067
  drops: [0.66666667, 0.88888889]   # 15,000 and 20,000
trainer: {gradient_clip_val: null}
