"""The parts of a config that several commands share."""

from dataclasses import dataclass, replace
from typing import Any

from anydet.bounds import between
from anydet.data.canvases import shared_canvas
from anydet.data.dataset import Dataset
from anydet.data.loaders import Loaders
from anydet.data.settings import DataSettings
from anydet.errors import UserError
from anydet.evaluation.coco_scores import Scorer
from anydet.hardware.membership import cores_of_rank
from anydet.hardware.ranks import Ranks
from anydet.hardware.rocal import RocalLoaders
from anydet.hardware.selection import Hardware, HardwareRequest
from anydet.models.base import Task
from anydet.ops.roi_align import RoiAlignRoute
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
    tf32: bool | None = None
    roi_align: RoiAlignRoute = "gather"
    report: bool = True
    seed: int = between(0, 2**32 - 1, 0)

    @property
    def hardware_request(self) -> HardwareRequest:
        devices, nodes = self.trainer.devices, self.trainer.num_nodes
        return HardwareRequest(self.accelerator, self.precision, devices, nodes, self.tf32)

    def roi_align_on(self, hardware: Hardware) -> RoiAlignRoute:
        if self.roi_align == "torchvision" and hardware.backend.compiles_per_shape:
            raise UserError(
                f"roi_align=torchvision has no kernel on a {hardware.backend.name}. Leave it out."
            )
        return self.roi_align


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
    options: dict[str, Any] = {
        "cores": cores_of_rank(hardware.member),
        "pins_memory": hardware.backend.pins_memory,
    }
    if data.loader == "rocal":
        gpu = hardware.index if hardware.backend.name == "rocm" else None
        return RocalLoaders(*arguments, **options, gpu=gpu)
    return Loaders(*arguments, **options)
