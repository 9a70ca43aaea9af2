# RF-DETR with masks, from transformers.
# Generated from anydet.models.detr_family.rfdetr_seg.RfDetrSegSettings
architecture: rfdetr_seg
weights: null                   # hf://OWNER/NAME, a folder in that layout, or a checkpoint
adamw_lr_factor: 0.5            # on AdamW's default learning rate, not on optimizer.lr
score_threshold: 0.05
max_detections: null
resolution: null                # a side or [height, width]; or the model's own
config: {}                      # changes to transformers'
network: null                   # anydet fills it in, so that a checkpoint opens offline
size: null                      # without weights; nano
pretrained: true                # without weights, start from DINOv2's backbone
