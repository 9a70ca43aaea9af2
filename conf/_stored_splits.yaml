# For commands that read a trained model's dataset again: null means as in its training.
data:
  classes: null
  val_fraction: null
  split_seed: null
  max_dropped: null
  exif: null
  repair_boxes: null
  crowd_as_objects: null
  class_attribute: null
  separate_masks: null
  num_workers: null
