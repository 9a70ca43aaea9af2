# ResNet-18 with narrow, normalised towers, for CPUs and small datasets.
defaults:
  - retinanet
  - _self_

backbone: {name: resnet18.a1_in1k}
channels: 128
head_norm: group
box_loss: {kind: giou}
