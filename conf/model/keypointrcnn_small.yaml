# ResNet-18 with narrow heads and fewer RoIs, for CPUs and small datasets.
defaults:
  - keypointrcnn
  - _self_

backbone: {name: resnet18.a1_in1k}
adamw_lr_factor: 3.0  # AdamW's step does not scale itself, and narrow layers take a larger one
channels: 128
aligned_rois: true
box_loss: {kind: l1}
rpn: {train_candidates: 1000, train_proposals: 1000, test_candidates: 500, test_proposals: 300}
box_head: {hidden_width: 512, samples: 128}
keypoint_head: {convs: 4, width: 128, samples: 16, margin: 0.1, blur: 1.0}
