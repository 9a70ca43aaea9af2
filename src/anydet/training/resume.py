"""Resuming: putting a run back where its `last.ckpt` has left it."""

import logging
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping

from anydet.base.nested import flatten, put
from anydet.hardware.distributed.ranks import Ranks
from anydet.models.base import Model, ModelSettings
from anydet.training.learning_rate import FractionalSchedule
from anydet.training.module import TrainingModule
from anydet.training.state import OWN_PLACES, stateful_callbacks
from anydet.training.timeline import Timeline
from anydet.weights.checkpoints import (
    Checkpoint,
    load_checkpoint,
    parse_model_settings,
    storable_model,
)
from anydet_runtime.errors import UserError, first_few
from anydet_runtime.structures import LabelMap

log = logging.getLogger(__name__)

_NEW_RUN = "To start a new run from its weights, use model.weights=CHECKPOINT."
_LIMITS = "max_detections", "_proposals", "_candidates"  # how the keys of a model's limits end


def last_checkpoint(folder: str | Path) -> Path:
    """The file that a run in `folder` resumes from."""
    return Path(folder, "checkpoints", "last.ckpt")


def checkpoint_to_resume(folder: str | None, ranks: Ranks) -> Checkpoint | None:
    """The first rank's `last.ckpt`. Another node may lack the folder, or have an older copy."""
    own = None
    if folder and (path := last_checkpoint(folder)).is_file():
        own = load_checkpoint(path)
        if not (own.training and own.training["optimizer"]):
            raise UserError(f"{path} has no training state to resume from. {_NEW_RUN}")
    stamps = ranks.all_gather(own and (own.run_id, own.global_step))
    return own if len(set(stamps)) == 1 else ranks.broadcast(own)


def why_from_the_start(folder: str | None, resumed: Checkpoint | None) -> list[str]:
    """The note for a run that has a folder to resume, and no checkpoint in it."""
    if resumed or not folder:
        return []
    best = last_checkpoint(folder).with_name("best.ckpt")
    if best.is_file() and Path(folder, "metrics.json").is_file():
        raise UserError(
            f"{folder} has finished, and its last.ckpt is gone. Training it again from step 0 "
            f"would replace {best}. {_NEW_RUN}"
        )
    return [f"{folder} has no checkpoint to resume from, so training starts from step 0."]


def resumed_settings(
    checkpoint: Checkpoint, asked: ModelSettings, classes: LabelMap
) -> ModelSettings:
    """The checkpoint's settings with the `asked` limits, on which no weight depends."""
    values, changed = asdict(checkpoint.model), []
    before = dict(flatten(values))
    for key, value in flatten(asdict(parse_model_settings(storable_model(asked)))):
        if key.endswith(_LIMITS) and key in before:
            put(values, key, value)
        elif value not in (before.get(key), "auto"):
            changed.append(f"model.{key}")
    if classes.names != checkpoint.classes.names:
        changed.append("the data's classes")
    if classes.point_names != checkpoint.classes.point_names:
        changed.append("the data's keypoints")
    if changed:
        raise UserError(f"A resumed run cannot change {first_few(changed)}. {_NEW_RUN}")
    return parse_model_settings(values)


def restored_model(checkpoint: Checkpoint, settings: ModelSettings, fixed_shapes: bool) -> Model:
    """The model with the weights that were training, rather than their average."""
    model = replace(checkpoint, model=settings).build_model(fixed_shapes)
    if weights := (checkpoint.training or {}).get("weights"):
        model.load_state_dict(weights)
    return model.train()


def _numbers_by_name(optimizer_state: dict[str, Any]) -> dict[str, int]:
    pairs = (
        zip(g["param_names"], g["params"], strict=True) for g in optimizer_state["param_groups"]
    )
    return {name: number for group in pairs for name, number in group}


def _restore_optimizer(module: TrainingModule, training: dict[str, Any]) -> None:
    """State goes by the parameter's name, since the groups may be divided otherwise by now."""
    stored, own = training["optimizer"], module.optimizer.state_dict()
    unnamed = "adamw" if "betas" in stored["param_groups"][0] else "sgd"
    then, now = _numbers_by_name(stored), _numbers_by_name(own)
    same_kind = training.get("optimizer_name", unnamed) == module.recipe.optimizer.name
    if not same_kind or then.keys() != now.keys():
        raise UserError(
            "A resumed run cannot change optimizer.kind, optimizer.muon_heads, finetune.train or "
            f"finetune.unfreeze_at. {_NEW_RUN}"
        )
    # An option that the optimiser or its scheduler has moved goes on from there, unless this
    # run's config or device has changed it.
    first_options = training.get("optimizer_options", {}).get("groups", ())
    earlier = {
        first["name"]: (first, latest)
        for first, latest in zip(first_options, stored["param_groups"], strict=False)
    }
    for group in own["param_groups"]:
        first, latest = earlier.get(group["name"], ({}, {}))
        for key in latest.keys() - {"params", "param_names"}:
            if repr(group.get(key)) == repr(first.get(key)):
                group[key] = latest[key]
    state = {now[name]: stored["state"][n] for name, n in then.items() if n in stored["state"]}
    module.optimizer.load_state_dict(
        {**stored, "state": state, "param_groups": own["param_groups"]}
    )


def _restore_scheduler(module: TrainingModule, checkpoint: Checkpoint) -> None:
    scheduler, training = module.scheduler, checkpoint.training or {}
    if isinstance(scheduler, FractionalSchedule):
        scheduler.load_state_dict({"last_epoch": checkpoint.global_step})
    elif training.get("scheduler_name") == type(scheduler).__name__ and training["scheduler"]:
        # The run's length is not part of its progress, and may have grown.
        lengths = {key: getattr(scheduler, key, None) for key in ("T_max", "total_steps")}
        if any(training["scheduler"].get(key) != length for key, length in lengths.items()):
            raise UserError(f"{module.recipe.schedule.name} cannot be stretched. {_NEW_RUN}")
        scheduler.load_state_dict(training["scheduler"])
    else:
        raise UserError(f"The run has no stored state of {module.recipe.schedule.name}. {_NEW_RUN}")


def _what_differs(module: TrainingModule, training: dict[str, Any]) -> list[str]:
    before, timeline = Timeline(**training["timeline"]), module.recipe.timeline
    now, notes = module.template.training or {}, []
    if before.steps != timeline.steps:
        notes.append(f"The schedule now spans {timeline.steps} steps instead of {before.steps}.")
    if before.global_batch != timeline.global_batch:
        notes.append(
            f"A step now has {timeline.global_batch} images instead of {before.global_batch}, so "
            "the data's order changes. optimizer.lr does not follow by itself."
        )
    if (device := training.get("device", now["device"])) != now["device"]:
        notes.append(
            f"The run moves from {device} to {now['device']}. Rounding, dropout and batch "
            "statistics differ, so it will not equal an uninterrupted run bit for bit."
        )
    if training.get("fingerprint", now["fingerprint"]) != now["fingerprint"]:
        notes.append("The training data has changed since the checkpoint, and so does its order.")
    if training.get("val_fingerprint", now["val_fingerprint"]) != now["val_fingerprint"]:
        notes.append(
            "The validation data has changed since the checkpoint, so best.ckpt is chosen anew. "
            "The former one is kept beside it."
        )
    return notes


def restore_module(module: TrainingModule, checkpoint: Checkpoint) -> list[str]:
    """Load the optimiser, the scheduler and the average. Returns notes on what has changed."""
    training, step = checkpoint.training, checkpoint.global_step
    steps = module.recipe.timeline.steps
    assert training
    if step > steps:
        raise UserError(
            f"The run has done {step} steps, more than the {steps} now asked for. Raise "
            "trainer.max_steps."
        )
    module.template = replace(
        module.template, thresholds=checkpoint.thresholds, counting=checkpoint.counting
    )
    _restore_optimizer(module, training)
    _restore_scheduler(module, checkpoint)
    if module.average:
        module.average.model.load_state_dict(checkpoint.state_dict)
    return [f"Resuming after step {step}.", *_what_differs(module, training)]


def position(checkpoint: Checkpoint | None) -> tuple[int, int]:
    """The steps that a run has finished, and the last one that it has validated."""
    if not (checkpoint and checkpoint.training):
        return 0, 0
    return checkpoint.global_step, checkpoint.training["standing"]["validated_step"]


class RestoreCallbacks(Callback):
    """Gives the other callbacks their stored state: after their `setup`, as Lightning does."""

    def __init__(self, training: dict[str, Any]) -> None:
        self.training = training

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        training, callbacks = self.training, stateful_callbacks(trainer)
        if training["precision"]:
            trainer.precision_plugin.load_state_dict(training["precision"])
        own = {key: training[place] for key, place in OWN_PLACES.items()}
        for key, state in (training.get("callbacks", {}) | own).items():
            callback = callbacks.get(key)
            if callback is None:
                log.warning(f"The run had the callback {key}, and now goes on without it.")
            elif isinstance(callback, EarlyStopping):  # which would forget that it has stopped
                callback.load_state_dict(state | {"patience": callback.patience})
                trainer.should_stop |= callback.wait_count >= max(1, callback.patience)
            else:
                callback.load_state_dict(state)
