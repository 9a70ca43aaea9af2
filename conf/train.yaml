defaults:
  - _job
  - _recipe
  - _self_
  - experiment: null
  - search: null                # with -m

resume: null                    # an earlier output_dir, or auto with a fixed output_dir
early_stopping_patience: null   # validations without a better score
checkpoint_every_steps: null    # besides the checkpoint at each validation
checkpoint_every_minutes: 15
log_model: false                # also log the best checkpoint as an MLflow model

trainer:                        # Lightning's names; its other arguments work too
  max_steps: null               # with neither limit: 12 epochs, and at least 500 steps
  max_epochs: null
  accumulate_grad_batches: 1
  val_check_interval: null      # with neither interval: each epoch, or less often for small sets
  check_val_every_n_epoch: null
  limit_train_batches: null
  limit_val_batches: null
  log_every_n_steps: 10
  enable_progress_bar: true
