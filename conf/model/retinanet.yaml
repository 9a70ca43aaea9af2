# ResNet-50 FPN, as torchvision's retinanet_resnet50_fpn, which keeps 300 detections.
architecture: retinanet
weights: null         # a checkpoint, a torchvision state dict, or torchvision for its COCO weights
backbone:
  name: resnet50.a1_in1k
  pretrained: true
  weights: null       # a timm file or a classifier checkpoint
  norm: auto          # frozen, batch, sync or group
adamw_lr_factor: 1.0  # on AdamW's default rate; optimizer.lr is used as given
channels: 256
min_level: 3
max_level: 7
extra_levels_from: pyramid  # or backbone
tower_convs: 4
head_norm: null       # or group
anchors: {smallest: 32, scales_per_octave: 3, ratios: [0.5, 1.0, 2.0]}
negative_iou: 0.4
positive_iou: 0.5
focal_alpha: 0.25
focal_gamma: 2.0
box_loss: {kind: l1, delta: 0.1111111111111111, weight: 1.0}
loss_normalizer: image      # batch or running
test_candidates: 1000
score_threshold: 0.05
nms_iou: 0.5
max_detections: 100
