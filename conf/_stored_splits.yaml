# For commands that read a trained model's dataset again: null means as in its training.
data:
  classes: null
  class_map: null
  val_fraction: null
  split_seed: null
  group_by: null
  score_seen: null
  train_on_prelabels: null
  max_dropped: null
  exif: null
  repair_boxes: null
  crowd_as_objects: null
  encoding: null
  class_attribute: null
  separate_masks: null
  num_workers: null
