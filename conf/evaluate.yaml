defaults:
  - _job
  - model: null                 # only with model.weights; a checkpoint describes its own model
  - data: _unset
  - accelerator: auto
  - precision: auto
  - _self_

checkpoint: null
predictions: null               # a COCO results file, instead of a checkpoint
split: val                      # or test
max_detections: null            # these two replace the model's own
score_threshold: null

data:                           # null means as in training
  min_size: null
  max_size: null
  canvas: null
  image_size: null
  resize: null
  classes: null
  val_fraction: null
  split_seed: null
  batch_size: null
  num_workers: null

trainer:
  devices: 1
  limit_val_batches: null
  enable_progress_bar: true
