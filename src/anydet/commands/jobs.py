"""The parts of a config that several commands share."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from anydet.bounds import between
from anydet.commands.outputs import create_output_dir
from anydet.data.canvases import canvas_for
from anydet.data.dataset import Dataset
from anydet.data.index import Index
from anydet.data.loaders import Loaders
from anydet.data.settings import SPLITS, DataSettings
from anydet.evaluation.coco_scores import Scorer
from anydet.evaluation.evaluators import ClassificationEvaluator, DetectionEvaluator, Evaluator
from anydet.hardware.ranks import Ranks
from anydet.hardware.selection import Hardware, HardwareRequest
from anydet.models.base import DetectorSettings, ModelSettings, Task
from anydet.settings import parse_settings
from anydet.tracking.store import TrackingSettings, open_experiment, resolve_uri
from anydet.training.timeline import TrainerSettings


@dataclass(frozen=True, kw_only=True)
class Job:
    accelerator: str
    precision: str
    fixed_shapes: bool
    scorer: Scorer
    output_dir: str | None
    tracking: TrackingSettings
    trainer: TrainerSettings
    ipex: bool = False
    seed: int = between(0, 2**32 - 1, 0)

    @property
    def hardware_request(self) -> HardwareRequest:
        trainer = self.trainer
        return HardwareRequest(self.accelerator, self.precision, trainer.devices, trainer.num_nodes)


def open_destinations(job: Job, name: str, resumed: str | None = None) -> Path:
    """Make the output folder, once the tracking store has proved usable."""
    open_experiment(resolve_uri(job.tracking.uri), job.tracking.experiment)
    return Path(resumed) if resumed else create_output_dir(job.output_dir, name)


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


def fit_to_device(dataset: Dataset, hardware: Hardware) -> DataSettings:
    """A device that compiles per shape gets one canvas: the smallest that holds every image."""
    settings, splits = dataset.settings, dataset.splits.values()
    sizes = {index.size(row) for index in splits if index.has_boxes for row in range(len(index))}
    if not (sizes and hardware.backend.compiles_per_shape):
        return settings
    canvases = [canvas_for(size, settings.preprocessing) for size in sizes]
    return replace(settings, canvas=(max(c[0] for c in canvases), max(c[1] for c in canvases)))


def make_loaders(
    data: DataSettings, task: Task, fixed_shapes: bool, hardware: Hardware, ranks: Ranks
) -> Loaders:
    on_accelerator = hardware.backend.device_type != "cpu"
    return Loaders(data, task == "masks", fixed_shapes, on_accelerator, ranks.rank, ranks.count)


def detection_limit(model: ModelSettings) -> int | None:
    return model.max_detections if isinstance(model, DetectorSettings) else None


def make_evaluator(index: Index, task: Task, limit: int | None, scorer: Scorer) -> Evaluator:
    if limit is None:
        return ClassificationEvaluator(index)
    return DetectionEvaluator(index, task == "masks", limit, scorer)
