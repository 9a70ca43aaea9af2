# @package _global_
# The clipping and the weight decay that the whole DETR family is trained with.
trainer: {gradient_clip_val: 0.1}
optimizer: {weight_decay: 0.0001}
