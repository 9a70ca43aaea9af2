early_stopping:
  _target_: lightning.pytorch.callbacks.EarlyStopping
  monitor: val/score  # mask AP, box AP or top-1
  mode: max
  patience: 3         # validations
  min_delta: 0.0
