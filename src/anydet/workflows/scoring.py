"""Scoring a trained model on a split, and telling the result. Several commands do that."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from anydet.batches.arrays import OnBatches
from anydet.batches.loading.loaders import Loaders
from anydet.console.display import Display
from anydet.datasets.class_mapping import mapped_classes
from anydet.datasets.dataset import Dataset, load_dataset, renaming_of_model
from anydet.datasets.matching import match_to_model
from anydet.datasets.settings import DataSettings
from anydet.datasets.splits.record import EarlierRun
from anydet.datasets.stored_settings import data_of
from anydet.evaluation.coco_scores import Scorer, Scores
from anydet.evaluation.evaluator import Evaluator
from anydet.evaluation.names import metric_safe
from anydet.hardware.distributed.ranks import Ranks
from anydet.hardware.selection import Hardware, HardwareRequest, select_hardware
from anydet.runlog.tracker import Tracker
from anydet.tasks import Task, task_named
from anydet.training.callbacks.progress import ValidationProgress
from anydet.training.timeline import TrainerSettings
from anydet.training.trainer import build_trainer, lightning_errors
from anydet.training.validation import ValidationModule
from anydet_runtime.engines.engine import Engine
from anydet_runtime.structures import LabelMap


def load_split(
    data: DataSettings, task: Task, split: str, earlier: EarlierRun | None, with_images: bool = True
) -> Dataset:
    """One split alone. The training split comes without the images that were held out from it."""
    extra = ("val",) if split == "train" else ()
    dataset = load_dataset(data, task, (split,), with_images, extra, earlier)
    dataset.keep_only(split)
    return dataset


def put_on_classes(
    dataset: Dataset, task: Task, classes: LabelMap, max_detections: int | None
) -> Tensor | None:
    """Put the data on a model's classes. Returns its new labels, if some have been merged."""
    mapped, labels = mapped_classes(classes, renaming_of_model(dataset, classes))
    match_to_model(dataset, task, mapped, max_detections, trains=False)
    return torch.from_numpy(labels) if len(mapped) < len(classes) else None


def evaluator_for(
    dataset: Dataset, split: str, task: Task, classes: LabelMap, limit: int | None, scorer: Scorer
) -> Evaluator:
    """Put the data on a model's `classes`, and return what scores that model on one split."""
    new_labels = put_on_classes(dataset, task, classes, limit)
    evaluator = task.evaluator(dataset.splits[split], limit, scorer)
    evaluator.new_labels, evaluator.kinship = new_labels, dataset.kinship(split)
    return evaluator


def validate(
    module: ValidationModule,
    loaders: Loaders,
    hardware: Hardware,
    settings: TrainerSettings,
    display: Display,
    folder: Path | None = None,
) -> Scores:
    """Run the validation loop once over the split of the module's evaluator."""
    progress = [ValidationProgress(display)] if settings.enable_progress_bar else []
    trainer = build_trainer(hardware, settings, progress, folder=folder)
    with lightning_errors():
        trainer.validate(module, loaders.evaluation(module.evaluator.index), verbose=False)
    return module.scores


def run_engine(
    engine: Engine, dataset: Dataset, split: str, display: Display, task: Task | None = None
) -> ValidationModule:
    """Score a checkpoint or an export on one device. The module has the scores and the outputs.

    It is scored for its own task, or for a `task` that asks less of it.
    """
    own, cpu = engine.description, select_hardware(HardwareRequest("cpu", "fp32"))
    task, data = task or task_named(own.task), data_of(own)
    evaluator = evaluator_for(dataset, split, task, own.classes, own.max_detections, "hotcoco")
    module = ValidationModule(OnBatches(engine), evaluator, Ranks(), data, split)
    validate(module, Loaders(data, task, engine.full_batches), cpu, TrainerSettings(), display)
    return module


def _class_figures(scores: Scores, figure: str) -> list[float]:
    return [value for key, value in scores.items() if key.startswith(f"class_{figure}/") and value]


def _describe_thresholds(scores: Scores) -> str:
    each, images = (_class_figures(scores, figure) for figure in ("threshold", "threshold_images"))
    low, high = f"{min(each):.2f}", f"{max(each):.2f}"
    if low != high:
        return f"score thresholds of {low} to {high}"
    return f"a score threshold of {low}, which rests on {min(images):,} images"


def show_scores(
    display: Display,
    scores: Scores,
    split: str,
    evaluator: Evaluator,
    dataset: Dataset,
    chose_model: bool = False,
) -> None:
    """The table of a split's scores, and what its reader should know.

    `chose_model` says that these images have picked the checkpoint among others.
    """
    scored, count, title = len(evaluator.outputs), len(evaluator.index), split
    if 0 < scored < count:  # as by trainer.limit_val_batches
        title = f"{split} (partial: {scored:,} of {count:,} images)"
    scores = {name.removeprefix(f"{split}/"): value for name, value in scores.items()}
    apart = [f"{name}_{end}" for name in evaluator.main_scores for end in ("low", "high")]
    apart += ["precision", "recall", "count_bias", "count_error"]
    names = evaluator.index.classes.names
    own_names = dict(zip(metric_safe(names), names, strict=True))
    display.scores({k: v for k, v in scores.items() if k not in apart}, title, own_names)
    for name in evaluator.main_scores:
        if (low := scores.get(f"{name}_low")) is not None:
            bounds = f"{low:.3f} to {scores[f'{name}_high']:.3f}"
            display.say(f"{name} is {scores[name]:.3f}, with a 95% interval of {bounds}.")
    if chose_model:
        display.say(
            "These images also chose the checkpoint, so the score and its interval are optimistic. "
            "Only a test split is free of that."
        )
    if scores.get("precision") is not None and scores.get("recall") is not None:
        display.say(
            f"Its precision is {scores['precision']:.3f} and its recall {scores['recall']:.3f}, on "
            "images that did not set the thresholds."
        )
    if _class_figures(scores, "threshold"):
        display.say(f"predict will use {_describe_thresholds(scores)}.")
    display.say()
    display.notes([*(evaluator.remarks() if scored else ()), *dataset.warnings(split)])


def log_class_scores(tracker: Tracker, scores: Scores, evaluator: Evaluator) -> None:
    """Log a table with a row for each class, which has the class's own name."""
    names = evaluator.index.classes.names
    figures = dict.fromkeys(key.rpartition("/")[0] for key in scores if "class_" in key)
    table: dict[str, list[Any]] = {"class": list(names)}
    for figure in figures:
        column = figure.replace("class_", "").replace("/", " ")
        table[column] = [scores.get(f"{figure}/{name}") for name in metric_safe(names)]
    tracker.log_table("class_scores", table)


def under(prefix: str, scores: Scores) -> Scores:
    """`scores` with `prefix/` before each name."""
    return {f"{prefix}/{name}": value for name, value in scores.items()}


def overall_scores(scores: Scores, split: str = "val") -> Scores:
    """A finished model's scores without those of classes, under the names that MLflow sorts by.

    Those of validation are `best/` in every command, because in a training `val/` is a curve that
    ends at the last checkpoint.
    """
    overall = {name: value for name, value in scores.items() if "class_" not in name}
    return under("best" if split == "val" else split, overall)


def model_figures(scores: Scores, milliseconds: float, split: str = "val") -> Scores:
    """A logged model's metrics."""
    return overall_scores(scores, split) | {"milliseconds_per_image": milliseconds or None}


def run_tags(dataset: Dataset, hardware: Hardware | None) -> dict[str, str]:
    """The tags that say what data and device a tracked run had."""
    tags = {f"data.fingerprint.{name}": x.fingerprint() for name, x in dataset.splits.items()}
    if hardware:
        tags |= {"device": hardware.describe(), "precision": hardware.precision}
    return tags


def log_splits(tracker: Tracker, dataset: Dataset) -> None:
    """Log each split as a dataset. Its digest changes with the images and the labels."""
    root = dataset.settings.root
    for split, index in dataset.splits.items():
        paths = dataset.settings.paths(split).label_places
        source = root or next(iter(paths), dataset.format)
        profile = {"images": len(index), "objects": len(index.labels), **index.classes.as_dict()}
        name = f"{Path(source.partition('?')[0]).name}-{split}"
        tracker.log_dataset(split, name, index.fingerprint(), source, profile)
