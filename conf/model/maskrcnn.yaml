# ResNet-50 FPN, with the architecture and the defaults of torchvision's maskrcnn_resnet50_fpn.
architecture: maskrcnn
weights: null         # a checkpoint, a torchvision state dict, or torchvision for its COCO weights
backbone:
  name: resnet50.a1_in1k
  pretrained: true
  weights: null       # a timm file or a classifier checkpoint
  norm: auto          # frozen, batch, sync or group
adamw_lr_factor: 1.0  # on AdamW's default rate; optimizer.lr is used as given
channels: 256
head_norm: null       # auto, frozen, batch, sync or group
aligned_rois: false
anchors: {smallest: 32, scales_per_octave: 1, ratios: [0.5, 1.0, 2.0]}
box_loss: {kind: huber, delta: 0.1111111111111111, weight: 1.0}
rpn:
  convs: 1
  negative_iou: 0.3
  positive_iou: 0.7
  samples: 256
  positive_fraction: 0.5
  nms_iou: 0.7
  train_candidates: 2000
  train_proposals: 2000
  test_candidates: 1000
  test_proposals: 1000
box_head:
  convs: 0
  hidden_layers: 2
  hidden_width: 1024
  positive_iou: 0.5
  samples: 512
  positive_fraction: 0.25
mask_head:
  convs: 4
score_threshold: 0.05
nms_iou: 0.5
max_detections: 100
