"""A resumed run's best score so far, which holds only for the validation set that gave it."""

from dataclasses import replace
from typing import Any

from anydet.datasets.splits.loaded import Dataset
from anydet.weights.checkpoints import Checkpoint

# Lightning's callbacks that compare each score with their best, by the start of their state's key.
_KEEP_A_BEST = "EarlyStopping", "ModelCheckpoint"


def has_other_data(checkpoint: Checkpoint, dataset: Dataset) -> bool:
    """Whether the run's images or labels have changed since the checkpoint."""
    stored, splits = checkpoint.training or {}, dataset.splits
    now = {"fingerprint": splits["train"], "val_fingerprint": splits["val"]}
    return any(stored.get(key) not in (None, index.fingerprint()) for key, index in now.items())


def _without_best(scheduler: dict[str, Any] | None) -> dict[str, Any] | None:
    """A scheduler's state. `ReduceLROnPlateau` forgets its best, and how long it has waited."""
    if not scheduler or "mode_worse" not in scheduler:
        return scheduler
    return scheduler | {"best": scheduler["mode_worse"], "num_bad_epochs": 0}


def _same_validation(training: dict[str, Any], dataset: Dataset) -> bool:
    """An older checkpoint has only the training split's fingerprint, and left no image out."""
    if "val_fingerprint" in training:
        return training["val_fingerprint"] == dataset.splits["val"].fingerprint()
    same_training = training.get("fingerprint") in (None, dataset.splits["train"].fingerprint())
    return same_training and "val" not in dataset.left_out


def for_validation_on(checkpoint: Checkpoint | None, dataset: Dataset) -> Checkpoint | None:
    """The checkpoint, without the best scores and the patience that another set has left in it."""
    if not (checkpoint and (training := checkpoint.training)):
        return checkpoint
    same_measure = checkpoint.data.keypoint_sigmas == dataset.settings.keypoint_sigmas
    if same_measure and _same_validation(training, dataset):
        return checkpoint
    unscored = {"best_score": None, "validations_since_best": 0, "validated_step": 0}
    callbacks = training.get("callbacks", {})
    anew = {
        "standing": training["standing"] | unscored,
        "scheduler": _without_best(training.get("scheduler")),
        "callbacks": {k: v for k, v in callbacks.items() if not k.startswith(_KEEP_A_BEST)},
    }
    return replace(checkpoint, training=training | anew)
