# Any timm model, on class folders.
architecture: classifier
weights: null         # a classifier checkpoint
backbone:
  name: resnet18.a1_in1k
  pretrained: true
  weights: null       # a timm file or a checkpoint, without its last layer
  norm: auto          # frozen, batch, sync or group
adamw_lr_factor: 1.0  # on AdamW's default rate; optimizer.lr is used as given
label_smoothing: 0.1
dropout: 0.0
