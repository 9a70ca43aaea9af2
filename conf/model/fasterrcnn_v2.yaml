# torchvision's fasterrcnn_resnet50_fpn_v2: norms in the pyramid and the heads, and deeper heads.
defaults:
  - fasterrcnn
  - _self_

head_norm: auto
rpn: {convs: 2}
box_head: {convs: 4, hidden_layers: 1}
