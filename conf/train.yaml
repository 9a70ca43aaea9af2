defaults:
  - _job
  - _augment
  - model: maskrcnn_small
  - data: synthetic
  - accelerator: auto
  - precision: auto
  - optimizer: adamw
  - schedule: cosine
  - _self_
  - experiment: null
  - search: null                # with -m

resume: null                    # an earlier output_dir, or auto with a fixed output_dir
ema_decay: null                 # such as 0.999; the average is what gets validated and saved
early_stopping_patience: null   # validations without a better score
checkpoint_every_steps: null    # besides the checkpoint at each validation
checkpoint_every_minutes: 15
log_model: false                # also log the best checkpoint as an MLflow model

finetune:
  train: auto                   # heads, all, or a number of backbone stages
  backbone_lr_factor: 1.0
  unfreeze_at: null             # the fraction of the run from which everything trains

trainer:                        # Lightning's names; its other arguments work too
  devices: 1
  num_nodes: 1
  max_steps: null               # with neither limit: 12 epochs, and at least 500 steps
  max_epochs: null
  accumulate_grad_batches: 1
  gradient_clip_val: 10.0
  val_check_interval: null      # with neither interval: each epoch, or less often for small sets
  check_val_every_n_epoch: null
  limit_train_batches: null
  limit_val_batches: null
  log_every_n_steps: 10
  enable_progress_bar: true
