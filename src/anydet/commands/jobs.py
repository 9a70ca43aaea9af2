"""The parts of a config that several commands share."""

from dataclasses import dataclass, replace
from pathlib import Path

from anydet.bounds import between
from anydet.commands.outputs import create_output_dir
from anydet.data.canvases import shared_canvas
from anydet.data.dataset import Dataset
from anydet.data.loaders import Loaders
from anydet.data.settings import DataSettings
from anydet.evaluation.coco_scores import Scorer
from anydet.hardware.ranks import Ranks
from anydet.hardware.rocal import RocalLoaders
from anydet.hardware.selection import Hardware, HardwareRequest
from anydet.models.base import DetectorSettings, ModelSettings, Task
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


def fit_to_device(dataset: Dataset, hardware: Hardware) -> DataSettings:
    """A device that compiles per shape gets one canvas: the smallest that holds every image."""
    settings, splits = dataset.settings, dataset.splits.values()
    sizes = {index.size(row) for index in splits if index.has_boxes for row in range(len(index))}
    if not (sizes and hardware.backend.compiles_per_shape):
        return settings
    return replace(settings, canvas=shared_canvas(sizes, settings.preprocessing))


def make_loaders(
    data: DataSettings, task: Task, fixed_shapes: bool, hardware: Hardware, ranks: Ranks
) -> Loaders:
    on_accelerator = hardware.backend.device_type != "cpu"
    arguments = data, task == "masks", fixed_shapes, on_accelerator, ranks.rank, ranks.count
    if data.loader == "rocal":
        return RocalLoaders(
            *arguments, gpu=hardware.index if hardware.backend.name == "rocm" else None
        )
    return Loaders(*arguments)


def detection_limit(model: ModelSettings) -> int | None:
    return model.max_detections if isinstance(model, DetectorSettings) else None
