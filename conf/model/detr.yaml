# DETR or a successor, from transformers. Give model.weights=hf://OWNER/NAME.
# Generated from anydet.models.detr_family.detr.DetrSettings
architecture: detr
weights: null                   # hf://OWNER/NAME, a folder in that layout, or a checkpoint
adamw_lr_factor: 0.1            # on AdamW's default learning rate, not on optimizer.lr
score_threshold: 0.05
max_detections: null
resolution: null                # a side or [height, width]; or the model's own
config: {}                      # changes to transformers'
network: null                   # anydet fills it in, so that a checkpoint opens offline
