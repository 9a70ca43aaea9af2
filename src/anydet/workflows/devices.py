"""What the device decides of a job, its data and its loaders."""

from dataclasses import replace
from typing import TypeVar

from anydet.batches.loading.loaders import Loaders
from anydet.batches.loading.rocal.loader import RocalLoaders
from anydet.config.schema import DeviceJob
from anydet.datasets.dataset import Dataset
from anydet.datasets.settings import DataSettings
from anydet.hardware.distributed.cluster import cores_of_rank
from anydet.hardware.distributed.ranks import Ranks
from anydet.hardware.ipex import check_ipex
from anydet.hardware.selection import Hardware
from anydet.tasks import Task
from anydet_runtime.preprocessing import shared_canvas

J = TypeVar("J", bound=DeviceJob)


def on_device(job: J, hardware: Hardware) -> J:
    """The job with this device and precision in place of `auto`."""
    backend = hardware.backend
    if job.ipex:
        check_ipex(hardware)
    fixed = job.fixed_shapes or backend.compiles_per_shape
    return replace(job, accelerator=backend.name, precision=hardware.precision, fixed_shapes=fixed)


def data_on_device(dataset: Dataset, hardware: Hardware) -> DataSettings:
    """The data's settings. A device that compiles per shape gets one canvas for every image."""
    settings, splits = dataset.settings, dataset.splits.values()
    sizes = {index.size(row) for index in splits if index.has_boxes for row in range(len(index))}
    if not (sizes and hardware.backend.compiles_per_shape):
        return settings
    return replace(settings, canvas=shared_canvas(sizes, settings.preprocessing))


def make_loaders(
    data: DataSettings, task: Task, fixed_shapes: bool, hardware: Hardware, ranks: Ranks
) -> Loaders:
    """The loaders of this rank."""
    backend = hardware.backend
    own = data, task, fixed_shapes, backend.device_type != "cpu", ranks.rank, ranks.count
    machine = cores_of_rank(hardware.cluster), backend.pins_memory
    on_node = hardware.cluster.count_on_node if hardware.cluster else 1
    if data.loader == "rocal":
        return RocalLoaders(*own, *machine, hardware.index if backend.name == "rocm" else None)
    return Loaders(*own, *machine, ranks_on_node=on_node)
