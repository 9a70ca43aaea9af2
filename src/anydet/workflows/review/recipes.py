"""How the folds of `review` train: as a stored run did, from weights that are new to the images.

The run's folder may come from anyone, so by itself it names no code and causes no download.
"""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

from anydet.base.instantiation import TARGET
from anydet.config.interpolations import is_interpolation
from anydet.config.schema import RecipeJob, TrainJob, parse_recipe_job
from anydet.config.stored_run import read_config, with_environment
from anydet.datasets.dataset import Dataset
from anydet.datasets.settings import DataSettings
from anydet.datasets.splits.record import EarlierRun
from anydet.models.base import ModelSettings
from anydet.training.timeline import TrainerSettings
from anydet.weights.checkpoints import load_checkpoint
from anydet.weights.offline import offline
from anydet.workflows.earlier_runs import run_of_weights, start_of
from anydet_runtime.errors import UserError, first_line

_TRUST = "If you trust whoever made this run, add trust_run=true."
_UNUSED = {"imports", "ddp", "output_dir", "data"}
_ONE_VALIDATION = {
    "devices": 1,
    "num_nodes": 1,
    "val_check_interval": 2**31,
    "check_val_every_n_epoch": None,
    "limit_val_batches": None,
}


def _targets(value: Any, key: str = "") -> Iterator[str]:
    """Each `_target_` and each `${...}` among nested settings, as KEY=VALUE."""
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    for name, item in value.items() if isinstance(value, Mapping) else ():
        if (name == TARGET and item) or is_interpolation(item):
            yield f"{key}{name}={item}"
        yield from _targets(item, f"{key}{name}.")


def _stored_recipe(folder: Path) -> dict[str, Any]:
    """The keys that decide a training step. Callbacks, loggers and the like are left behind."""
    steps, own = ({each.name for each in fields(kind)} for kind in (RecipeJob, TrainerSettings))
    try:
        config = {k: v for k, v in read_config(folder).items() if k in steps - _UNUSED}
        trainer = {k: v for k, v in config["trainer"].items() if k in own - {"arguments"}}
        model = dict(config["model"])
    except (KeyError, AttributeError, TypeError) as error:
        raise UserError(
            f"{folder / 'config.yaml'} cannot be read as a run's config: {first_line(error)}."
        ) from error
    return config | {"model": model, "trainer": trainer | _ONE_VALIDATION}


def recipe_of(model_file: Path, data: DataSettings, trusted: bool) -> TrainJob:
    """The job that trained a checkpoint, on `data`, for one device, and with one validation."""
    folder = model_file.absolute().parent.parent
    if model_file.parent.name != "checkpoints" or not (folder / "config.yaml").is_file():
        raise UserError(
            f"folds trains as the run of {model_file} did, and needs its config.yaml. Give a "
            "checkpoint that is still in its run's folder."
        )
    config = _stored_recipe(folder)
    if trusted:
        config, _ = with_environment(config, folder)
    elif targets := list(_targets(config)):
        raise UserError(
            f"{folder / 'config.yaml'} names code to run, or variables to read: "
            f"{', '.join(targets)}.\n{_TRUST}"
        )
    with cached_weights_only(trusted):
        return parse_recipe_job(TrainJob, config | {"data": asdict(data), "resume": str(folder)})


def may_have_seen(earlier: EarlierRun, dataset: Dataset) -> bool:
    """Whether a run may have trained on images of the training split."""
    on_drawn_images = earlier.data.format == "synthetic"  # which are in no record
    if dataset.format == "synthetic":
        return on_drawn_images
    if not earlier.record:  # older checkpoints have none
        return not on_drawn_images
    return bool(earlier.record.has_seen(dataset.kinship("train")).any())


def _started_like(model: ModelSettings, earlier: ModelSettings) -> ModelSettings:
    """`model` with the starting weights of the `earlier` one, which it had started from."""
    backbone = earlier.timm_backbone
    own = {key: getattr(backbone, key) for key in ("pretrained", "norm") if backbone}
    if model.weights:
        own["weights"] = backbone.weights if backbone else None
        return replace(model, weights=earlier.weights).with_backbone(**own)
    start = start_of(earlier)  # only a backbone is taken, which published detectors do not offer
    return model.with_backbone(**own, weights=start if start and Path(start).is_file() else None)


def from_unseen_weights(
    job: TrainJob, model_file: Path, dataset: Dataset, steps: int | None
) -> tuple[TrainJob, list[str]]:
    """The job for `steps`, from weights that have not trained on `dataset`; and notes.

    It goes back through the runs that led to this one. Unless `steps` are given, the folds make up
    for the steps of those that it passes over.
    """
    model, passed, lost_steps = job.model, list[str](), 0
    while start := start_of(model):
        earlier = run_of_weights(model)
        gone = start != "torchvision" and "://" not in start and not Path(start).exists()
        if gone or start in passed:  # or it has been overwritten by a later run
            model = replace(model, weights=None).with_backbone(weights=None, norm="auto")
        elif earlier and may_have_seen(earlier, dataset):
            checkpoint = load_checkpoint(earlier.path)
            model = _started_like(model, checkpoint.model)
            lost_steps += checkpoint.global_step
        else:
            break
        passed.append(start)
    if lost_steps and not steps:
        steps = lost_steps + load_checkpoint(model_file).global_step
    unseen = replace(job.with_length(steps) if steps else job, model=model)
    if not passed:
        return unseen, []
    unseen = replace(unseen, finetune=replace(job.finetune, borrow=None))  # of the passed weights
    start = start or ("the pretrained backbone" if model.starts_trained else "new weights")
    note = f"The folds start from {start}, as {passed[0]} may have trained on these images."
    return unseen, [note]


def _asks_for_download(error: Exception) -> str:
    wanted = first_line(error).partition(" could not be fetched")[0]
    return f"The run's config.yaml asks for a download: {wanted}.\n{_TRUST}"


def cached_weights_only(trusted: bool) -> AbstractContextManager[None]:
    """Within this, only a `trusted` run may fetch weights that the machine lacks."""
    return nullcontext() if trusted else offline(_asks_for_download)
