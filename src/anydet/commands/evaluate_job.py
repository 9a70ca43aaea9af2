"""The `evaluate` command's config, typed, and the model that it names."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from anydet.bounds import fraction, positive
from anydet.commands.data_settings import settle_data
from anydet.commands.jobs import Job
from anydet.commands.stored_data import data_for
from anydet.data.dataset import Dataset, load_dataset
from anydet.errors import UserError, first_few
from anydet.models.base import Model
from anydet.models.build import describe_architecture
from anydet.structures import LabelMap
from anydet.training.checkpoints import load_checkpoint, parse_model_settings, with_limits
from anydet.training.initial_weights import initial_model, read_stored_weights


@dataclass(frozen=True, kw_only=True)
class EvaluateJob(Job):
    checkpoint: str | None
    predictions: str | None
    split: Literal["val", "test"]
    openvino_device: str | None = None
    onnx_provider: str | None = None
    max_detections: int | None = positive(None)
    score_threshold: float | None = fraction(None)


Loaded = tuple[Model, LabelMap, Dataset, str | None]  # the last is the training's MLflow run


def _from_checkpoint(job: EvaluateJob, data: dict[str, Any]) -> Loaded:
    assert job.checkpoint
    checkpoint = load_checkpoint(Path(job.checkpoint).expanduser())
    task = describe_architecture(checkpoint.model.architecture)[1]
    settings = settle_data(data_for(data, checkpoint.data), task)
    limited = checkpoint.with_limits(job.score_threshold, job.max_detections)
    model = replace(limited, data=settings).build_model(job.fixed_shapes)
    return model, checkpoint.classes, load_dataset(settings, task, (job.split,)), checkpoint.run_id


def _from_weights(job: EvaluateJob, data: dict[str, Any], values: dict[str, Any]) -> Loaded:
    settings = with_limits(parse_model_settings(values), job.score_threshold, job.max_detections)
    task = describe_architecture(settings.architecture)[1]
    dataset = load_dataset(settle_data(data_for(data, None), task), task, (job.split,))
    stored = read_stored_weights(settings)
    assert stored
    classes = stored.classes or dataset.splits[job.split].classes
    settings = settings.with_norms(1, stored.settings)
    size = dataset.settings.image_size
    model, report = initial_model(settings, classes, stored, size, job.fixed_shapes)
    if report and report.not_loaded:
        raise UserError(
            f"{stored.path} has no fitting weights for {first_few(report.not_loaded)}. Choose the "
            f"model= that it was trained as, and data with its {stored.class_count} classes."
        )
    return model.eval(), classes, dataset, None


def model_to_score(job: EvaluateJob, config: dict[str, Any]) -> Loaded:
    if job.checkpoint:
        return _from_checkpoint(job, config["data"])
    return _from_weights(job, config["data"], config["model"])
