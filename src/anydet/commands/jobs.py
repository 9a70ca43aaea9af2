"""The parts of a config that several commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from anydet.data.index import Index
from anydet.data.settings import SPLITS, DataSettings
from anydet.evaluation.coco_scores import Scorer
from anydet.evaluation.evaluators import ClassificationEvaluator, DetectionEvaluator, Evaluator
from anydet.models.base import DetectorSettings, ModelSettings, Task
from anydet.settings import parse_settings
from anydet.tracking.store import TrackingSettings


@dataclass(frozen=True, kw_only=True)
class Job:
    accelerator: str
    precision: str
    fixed_shapes: bool
    scorer: Scorer
    output_dir: str | None
    tracking: TrackingSettings


def absolute(path: str | None) -> str | None:
    """A stored config must work from any folder."""
    return str(Path(path).expanduser().absolute()) if path and "://" not in path else path


def settle_data(values: dict[str, Any], task: Task | None) -> DataSettings:
    """Parse the `data` section, with absolute paths and the task's batch size."""
    values = dict(values)
    if values.get("batch_size") is None:
        values["batch_size"] = 16 if task == "classes" else 2
    settings = parse_settings(DataSettings, values, "data")
    root = values["root"] = absolute(settings.root)
    for split in SPLITS:
        values[split] = {
            key: path if path and root and Path(root, path).exists() else _found(path)
            for key, path in vars(settings.paths(split)).items()
        }
    return parse_settings(DataSettings, values | {"max_size": settings.long_side}, "data")


def _found(path: str | None) -> str | None:
    return absolute(path) if path and Path(path).expanduser().exists() else path


def detection_limit(model: ModelSettings) -> int | None:
    return model.max_detections if isinstance(model, DetectorSettings) else None


def make_evaluator(index: Index, task: Task, limit: int | None, scorer: Scorer) -> Evaluator:
    if limit is None:
        return ClassificationEvaluator(index)
    return DetectionEvaluator(index, task == "masks", limit, scorer)
