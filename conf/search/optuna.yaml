# @package _global_
# Searches for the best validation score: python train.py -m search=optuna
# A range on the command line, such as "ema_decay=choice(0.99,0.999)", joins or replaces these.
defaults:
  - override /hydra/sweeper: optuna

hydra:
  sweeper:
    direction: maximize
    n_trials: 20
    n_jobs: 1
    sampler: {seed: 0}  # so that a repeated search proposes the trials that it has finished
    params:
      optimizer.lr: tag(log, interval(3e-5, 3e-3))
      optimizer.weight_decay: tag(log, interval(1e-4, 1e-1))
      finetune.backbone_lr_factor: choice(0.1, 0.3, 1.0)
      augment.color_jitter: choice(0.0, 0.3)
