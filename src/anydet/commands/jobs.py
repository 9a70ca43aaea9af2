"""The parts of a config that several commands share."""

from dataclasses import dataclass, replace

from anydet.bounds import between
from anydet.data.canvases import shared_canvas
from anydet.data.dataset import Dataset
from anydet.data.loaders import Loaders
from anydet.data.settings import DataSettings
from anydet.evaluation.coco_scores import Scorer
from anydet.hardware.ranks import Ranks
from anydet.hardware.rocal import RocalLoaders
from anydet.hardware.selection import Hardware, HardwareRequest
from anydet.models.base import Task
from anydet.tracking.provenance import in_sweep, provenance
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
    report: bool = True
    seed: int = between(0, 2**32 - 1, 0)

    @property
    def hardware_request(self) -> HardwareRequest:
        trainer = self.trainer
        return HardwareRequest(self.accelerator, self.precision, trainer.devices, trainer.num_nodes)


Outcome = tuple[str, float | None]  # a command's headline metric, and its value


def check_store(tracking: TrackingSettings) -> None:
    """Before any output exists. A sweep has checked already, and its trials sit out an outage."""
    if not in_sweep():
        open_experiment(resolve_uri(tracking.uri), tracking.experiment)


def run_tags(command: str, dataset: Dataset, hardware: Hardware | None) -> dict[str, str]:
    tags = {
        f"data.fingerprint.{split}": index.fingerprint() for split, index in dataset.splits.items()
    }
    if hardware:
        tags |= {"device": hardware.describe(), "precision": hardware.precision}
    return provenance(command) | tags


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
