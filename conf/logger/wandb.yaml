# It needs the wandb extra, and sends the run to Weights & Biases unless it is offline.
wandb:
  _target_: lightning.pytorch.loggers.WandbLogger
  save_dir: ${output_dir}
  project: ${tracking.experiment}
  offline: false
