# ResNet-50 FPN, with the architecture and the defaults of torchvision's keypointrcnn_resnet50_fpn.
# Generated from anydet.models.keypointrcnn.KeypointRcnnSettings
architecture: keypointrcnn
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
  scales_per_octave: 1
  ratios: [0.5, 1.0, 2.0]       # height over width
matcher:
  kind: iou
class_loss:
  kind: cross_entropy
box_loss:
  kind: huber
  delta: 0.1111111111111111     # where Huber turns from a parabola into a line of slope 1
  weight: 1.0
suppression:
  kind: nms
nms_iou: 0.5
box_voting: false               # average each detection's box with those that NMS removed
soft_nms: false                 # also lower the scores of the overlapping boxes that NMS has kept
test_flip: false                # also predict on the mirrored image, which takes twice the time
head_norm: null
aligned_rois: false
sampler:
  kind: balanced
rpn:
  convs: 1
  negative_iou: 0.3
  positive_iou: 0.7
  samples: 256
  positive_fraction: 0.5
  nms_iou: 0.7
  train_candidates: 2000        # per level, before NMS
  train_proposals: 2000         # per image, after NMS
  test_candidates: 1000
  test_proposals: 1000
box_head:
  kind: mlp
  convs: 0
  hidden_layers: 2
  hidden_width: 1024
  positive_iou: 0.5
  samples: 512
  positive_fraction: 0.25
  iou_aware: false              # a score is trained towards its box's IoU, and not towards 1
  second_pass: false            # in prediction, the best refined boxes go through the head again
keypoint_head:
  kind: fcn
  convs: 8
  width: 512
  samples: null                 # an image's RoIs in training; by default every positive
  margin: 0.0                   # a heat map reaches this share of its box past each side
  blur: 0.0                     # in cells; a point's target is a Gaussian, and not one cell
