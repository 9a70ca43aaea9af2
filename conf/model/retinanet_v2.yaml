# torchvision's retinanet_resnet50_fpn_v2: group norms in the towers, GIoU, and P6 from C5.
defaults:
  - retinanet
  - _self_

extra_levels_from: backbone
head_norm: group
box_loss: {kind: giou}
