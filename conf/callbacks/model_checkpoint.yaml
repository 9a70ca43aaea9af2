# The three best, in checkpoints/lightning. best.ckpt and last.ckpt are written in any case.
model_checkpoint:
  _target_: lightning.pytorch.callbacks.ModelCheckpoint
  monitor: val/score  # mask AP, box AP or top-1
  mode: max
  save_top_k: 3
  save_weights_only: true
