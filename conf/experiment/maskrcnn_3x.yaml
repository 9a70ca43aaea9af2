# @package _global_
# Source: detectron2, Mask R-CNN R50-FPN 3x. Published there: 41.0 box AP, 37.2 mask AP.
# Differs as maskrcnn_1x does.
defaults:
  - maskrcnn_1x
  - _self_

schedule:
  images: 4320000                   # 270,000 steps of 16
  warmup: 0.0037037                 # 1,000
  drops: [0.77777778, 0.92592593]   # 210,000 and 250,000
