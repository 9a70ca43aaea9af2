# Any timm model, on class folders.
# Generated from anydet.models.classifier.ClassifierSettings
architecture: classifier
weights: null                   # a checkpoint or a state dict; torchvision for its COCO weights
adamw_lr_factor: 1.0            # on AdamW's default learning rate, not on optimizer.lr
backbone:
  name: resnet18.a1_in1k
  pretrained: true
  weights: null                 # a timm file, or a checkpoint whose backbone is taken
  norm: auto
label_smoothing: 0.1
dropout: 0.0
