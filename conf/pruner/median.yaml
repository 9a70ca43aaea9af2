# Stops a trial whose best score so far is below the finished trials' median at the same step.
_target_: optuna.pruners.MedianPruner
n_startup_trials: 3
n_warmup_steps: 0
