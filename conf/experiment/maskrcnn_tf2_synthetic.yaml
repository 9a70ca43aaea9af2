# @package _global_
# maskrcnn_tf2's throughput without a dataset, like its --use_synthetic_data. It has no AP.
# Published by NVIDIA, on COCO with AMP: 28.6 images per second on one A100.
# Differs: 3 classes for 90, and drawn shapes whose count decides the mask branch's work.
defaults:
  - maskrcnn_tf2
  - _self_
  - override /data: synthetic

data:
  synthetic: {train_images: 4000, val_images: 8, max_objects: 14}  # 7 on average, as in COCO
trainer: {max_epochs: null, max_steps: 200, limit_val_batches: 0}
