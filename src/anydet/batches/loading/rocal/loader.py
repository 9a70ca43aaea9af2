"""AMD's rocAL as the source of training images.

It reads, decodes and resizes. The order, the shards, the labels and the augmentation are those of
our own loader: rocAL's shuffle ignores the seed and mixes shapes, and its labels would skip the
audit, renumber the classes and lose run-length masks.
"""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, field
from importlib import import_module
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image
from torch.utils.data import IterableDataset, get_worker_info

from anydet.base.process_state import variable_set
from anydet.batches.loading.image_cache import ImageSource
from anydet.batches.loading.loaders import Loaders
from anydet.batches.loading.plans import TrainingPlans
from anydet.batches.loading.rocal.files import JpegFiles, jpeg_files
from anydet.batches.loading.rocal.pipeline import decoded
from anydet.batches.transforms.placement import largest_size
from anydet.structures import Batch
from anydet_runtime.errors import UserError, first_line
from anydet_runtime.predict.fitting import size_for_classifier
from anydet_runtime.structures import Size

_IMAGES_PER_PIPELINE = 10_000  # each needs a link, and replacing a pipeline takes a second


def why_rocal_missing() -> str | None:
    """Why rocAL cannot be imported, or None if it can."""
    try:
        import_module("amd.rocal.pipeline")
    except ImportError as error:
        return (
            f"rocAL cannot be imported ({first_line(error)}). Install it from AMD's repository, "
            "and add /opt/rocm/lib to PYTHONPATH."
        )
    return None


def _long_side(plans: TrainingPlans) -> int:
    """The long side that rocAL gives every image: the most that a batch can use of any."""
    index, rules, augment = plans.index, plans.rules, plans.augment
    sizes = set(map(index.size, range(len(index))))
    if index.has_boxes:
        return max(min(max(largest_size(size, rules, augment)), max(size)) for size in sizes)
    side = max(min(max(size_for_classifier(size, rules)), max(size)) for size in sizes)
    return min(side, 2 * rules.image_size)  # or one panorama would enlarge all the others


def _only_visible(gpu: int | None) -> AbstractContextManager[None]:
    """Processes that start meanwhile see this GPU alone."""
    if gpu is None:
        return nullcontext()
    name = "HIP_VISIBLE_DEVICES"
    visible = os.environ.get(name) or os.environ.get("CUDA_VISIBLE_DEVICES")
    return variable_set(name, visible.split(",")[gpu].strip() if visible else str(gpu))


@dataclass(frozen=True)
class _Delivered(ImageSource):
    """The images of the current batch, which rocAL has already decoded."""

    current: dict[int, Image.Image] = field(default_factory=dict)

    def for_training(self, row: int, largest: Size) -> np.ndarray:
        if row in self.current:
            return np.asarray(self.current[row])
        return super().for_training(row, largest)  # for a mosaic


@dataclass(frozen=True)
class _Batches(IterableDataset[Batch]):
    """Workers take the plans in turn, and each has a pipeline of its own."""

    loaders: "RocalLoaders"
    plans: TrainingPlans
    files: JpegFiles
    scratch: Path

    def __iter__(self) -> Iterator[Batch]:
        worker, source = get_worker_info(), _Delivered(self.files.index)
        batches = self.loaders.batches(source, self.plans.augment)
        plans, on_gpu = iter(self.plans), self.loaders.gpu is not None
        if worker:
            plans = islice(plans, worker.id, None, worker.num_workers)
        count = max(1, _IMAGES_PER_PIPELINE // self.loaders.settings.batch_size)
        while coming := list(islice(plans, count)):
            rows = [plan.rows for plan in coming]
            with closing(decoded(self.files, rows, on_gpu, self.scratch)) as deliveries:
                for plan, images in zip(coming, deliveries, strict=True):
                    source.current.clear()
                    source.current.update(zip(plan.rows, images, strict=True))
                    yield batches[plan]


@dataclass(frozen=True)
class _Stream:
    """Workers are processes, because rocAL keeps Python's lock while it waits for a batch."""

    loaders: "RocalLoaders"
    plans: TrainingPlans
    files: JpegFiles
    workers: int

    def __len__(self) -> int:
        return len(self.plans)

    def __iter__(self) -> Iterator[Batch]:
        gpu = self.loaders.gpu
        with TemporaryDirectory(prefix="anydet-rocal-") as scratch:
            loader = self.loaders.data_loader(
                _Batches(self.loaders, self.plans, self.files, Path(scratch)),
                self.workers,
                multiprocessing_context=None if gpu is None else "spawn",  # HIP cannot be forked
            )
            with _only_visible(gpu):
                batches = iter(loader)
            try:
                yield from batches
            except RuntimeError as error:
                if not str(error).startswith("DataLoader worker"):
                    raise
                # Its decoder exits, for one, on a GPU that has no JPEG hardware.
                raise UserError(
                    f"A process that ran rocAL has ended: {first_line(error)}. If memory ran out, "
                    "lower data.num_workers. Otherwise use data.loader=torch."
                ) from error
            finally:
                del batches  # which stops the workers, before their links go


@dataclass(frozen=True)
class RocalLoaders(Loaders):
    """Validation keeps our own loader, so that scores do not depend on the vendor."""

    gpu: int | None = None

    def _training(self, plans: TrainingPlans) -> _Stream:
        on_gpu = self.gpu is not None
        files = jpeg_files(plans.index, _long_side(plans), on_gpu)
        # Only a new process can be shown one GPU alone.
        workers = max(1, self._workers()) if on_gpu else self._workers()
        return _Stream(self, plans, files, workers)
