# ResNet-50 FPN, as torchvision's retinanet_resnet50_fpn, which keeps 300 detections.
# Generated from anydet.models.retinanet.RetinaNetSettings
architecture: retinanet
weights: null                   # a checkpoint or a state dict; torchvision for its COCO weights
adamw_lr_factor: 1.0            # on AdamW's default learning rate, not on optimizer.lr
backbone:
  name: resnet50.a1_in1k
  pretrained: true
  weights: null                 # a timm file, or a checkpoint whose backbone is taken
  norm: auto
score_threshold: 0.05
max_detections: 100
channels: 256                   # of the FPN and of every head's convolutions
neck:
  kind: fpn
anchors:
  smallest: 32                  # side on the finest level; it doubles with each level
  scales_per_octave: 3
  ratios: [0.5, 1.0, 2.0]       # height over width
matcher:
  kind: iou
class_loss:
  kind: focal
box_loss:
  kind: l1
  delta: 0.1111111111111111     # where Huber turns from a parabola into a line of slope 1
  weight: 1.0
suppression:
  kind: nms
nms_iou: 0.5
box_voting: false               # average each detection's box with those that NMS removed
soft_nms: false                 # also lower the scores of the overlapping boxes that NMS has kept
test_flip: false                # also predict on the mirrored image, which takes twice the time
min_level: 3
max_level: 7
extra_levels_from: pyramid
dense_head:
  kind: tower
tower_convs: 4
head_norm: null                 # levels share the towers, but not their statistics
negative_iou: 0.4
positive_iou: 0.5
focal_alpha: 0.25
focal_gamma: 2.0
loss_normalizer: image
test_candidates: 1000           # per level, before NMS
