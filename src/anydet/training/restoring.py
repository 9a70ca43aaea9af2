"""Putting a run back where its last checkpoint left it."""

from dataclasses import asdict

from anydet.errors import UserError, first_few
from anydet.models.base import Model, ModelSettings
from anydet.nested import flatten
from anydet.structures import LabelMap
from anydet.training.checkpoints import Checkpoint
from anydet.training.learner import Learner
from anydet.training.timeline import Timeline


def restored_model(
    checkpoint: Checkpoint, settings: ModelSettings, classes: LabelMap, fixed_shapes: bool
) -> Model:
    """Return the model with the weights that were training, rather than their average."""
    before = dict(flatten(asdict(checkpoint.model), "model."))
    now = flatten(asdict(settings), "model.")
    changed = [key for key, value in now if value not in (before.get(key), "auto")]
    changed += ["the data's classes"] * (classes.names != checkpoint.classes.names)
    if changed:
        raise UserError(
            f"A resumed run cannot change {first_few(changed)}. To start a new run from its "
            "weights, use model.weights=CHECKPOINT."
        )
    assert checkpoint.training
    model = checkpoint.build_model(fixed_shapes)
    if weights := checkpoint.training["weights"]:
        model.load_state_dict(weights)
    return model.train()


def restore_learner(
    learner: Learner, checkpoint: Checkpoint, circumstances: dict[str, str]
) -> list[str]:
    """Load the optimiser, the average and the step. Returns what differs from before."""
    training, timeline = checkpoint.training, learner.recipe.timeline
    assert training
    if checkpoint.global_step > timeline.steps:
        raise UserError(
            f"The run has done {checkpoint.global_step} steps, more than the {timeline.steps} now "
            "asked for. Raise trainer.max_steps."
        )
    stored, own = training["optimizer"], learner.optimizer.state_dict()
    layouts = [[(g["params"], "betas" in g) for g in s["param_groups"]] for s in (stored, own)]
    if layouts[0] != layouts[1]:
        raise UserError(
            "A resumed run cannot change optimizer.kind, finetune.train or finetune.unfreeze_at. "
            "To start a new run from its weights, use model.weights=CHECKPOINT."
        )
    # The groups' options are this run's: another device may lack the fused kernels.
    learner.optimizer.load_state_dict({**stored, "param_groups": own["param_groups"]})
    learner.first_step = checkpoint.global_step
    if learner.average:
        learner.average.model.load_state_dict(checkpoint.state_dict)

    before, notes = Timeline(**training["timeline"]), [f"Resuming after step {learner.first_step}."]
    if before.steps != timeline.steps:
        notes.append(f"The schedule now spans {timeline.steps} steps instead of {before.steps}.")
    if before.global_batch != timeline.global_batch:
        notes.append(
            f"A step now has {timeline.global_batch} images instead of {before.global_batch}, so "
            "the data's order changes. optimizer.lr does not follow by itself."
        )
    if (device := training.get("device", circumstances["device"])) != circumstances["device"]:
        notes.append(
            f"The run moves from {device} to {circumstances['device']}. Rounding, dropout and "
            "batch statistics differ, so it will not equal an uninterrupted run bit for bit."
        )
    if training.get("fingerprint", circumstances["fingerprint"]) != circumstances["fingerprint"]:
        notes.append("The training data has changed since the checkpoint, and so does its order.")
    return notes
