"""Data loaders that deliver whole batches."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from multiprocessing.connection import Listener
from tempfile import gettempdir
from typing import Any, Protocol

import torch
from torch.utils.data import DataLoader, Dataset

from anydet.base.signals import leave_signals_to_parent, start_fork_server, start_method
from anydet.batches.loading.handover import in_one_block
from anydet.batches.loading.image_cache import CachedImages, ImageSource
from anydet.batches.loading.in_memory import kept_shapes, room_to_keep, source_in_memory
from anydet.batches.loading.plans import Progress, TrainingPlans, evaluation_plans
from anydet.batches.transforms.fields import Field
from anydet.datasets.index import Index
from anydet.datasets.settings import NO_AUGMENTATION, AugmentSettings, DataSettings
from anydet.structures import Batch
from anydet_runtime.errors import UserError
from anydet_runtime.preprocessing import Preprocessing


class BatchMaker(Protocol):
    """The part of a task that a loader consults."""

    def fields(self, index: Index) -> tuple[Field, ...]:
        """What a training object has besides its box and its label."""

    def batches(
        self, images: ImageSource, rules: Preprocessing, augment: AugmentSettings, fixed: bool
    ) -> Dataset:
        """A split's batches, by plan."""


def _retrying(batches: Iterator[Any]) -> Iterator[Any]:
    while True:
        try:
            batch = next(batches)
        except InterruptedError:
            continue
        except UserError as error:  # torch has put the worker's traceback before its message
            raise UserError(str(error).rpartition(".UserError: ")[2].strip()) from error
        except StopIteration:
            return
        yield batch


def _require_socket() -> None:
    """Workers hand over batches through a socket. Without one, torch would wait for ever."""
    try:
        Listener().close()
    except OSError as error:
        raise UserError(
            f"The data workers cannot open a socket in {gettempdir()}: {error}. "
            "Set TMPDIR to a local folder with a short path, or use data.num_workers=0."
        ) from error


class PatientLoader(DataLoader):
    """Training only notes a Ctrl-C, and saves after its step.

    On Windows the wait for a worker then ends with InterruptedError, which would lose that step
    and all since the last checkpoint. Elsewhere Python itself waits again.
    """

    cure_for_waiting = ""  # what would make these batches come faster

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        return _retrying(super().__iter__())


@dataclass(frozen=True)
class Loaders:
    """The training and evaluation loaders of one process."""

    settings: DataSettings
    task: BatchMaker
    fixed_shapes: bool = False
    on_accelerator: bool = False
    rank: int = 0
    ranks: int = 1
    cores: int = 1  # this process's share of the machine
    pins_memory: bool = False
    ranks_on_node: int = field(default=1, kw_only=True)  # they share its memory

    def _workers(self) -> int:
        if self.settings.num_workers is not None:
            return self.settings.num_workers
        if not self.on_accelerator:  # workers take their cores from the model
            return min(4, torch.get_num_threads() // 8)
        # On Windows and macOS each worker imports torch for itself, in seconds and 700 MB.
        most = 4 if start_method() == "spawn" else 16
        # The step and the thread that pins each batch need cores too.
        return min(most, max(1, self.cores - (2 if self.cores > 4 else 1)))

    def batches(self, images: ImageSource, augment: AugmentSettings) -> Dataset:
        """The dataset that turns plans into batches."""
        return self.task.batches(images, self.settings.preprocessing, augment, self.fixed_shapes)

    def _on_disk(self, index: Index) -> CachedImages | None:
        return CachedImages(index) if self.settings.cache_images and index.digests.all() else None

    def data_loader(self, batches: Dataset, workers: int, **options: Any) -> PatientLoader:
        """torch's loader of whole `batches`, with further `options` of its own."""
        if workers:
            _require_socket()
        return PatientLoader(
            batches,
            batch_size=None,
            collate_fn=in_one_block,
            num_workers=workers,
            worker_init_fn=leave_signals_to_parent,
            pin_memory=self.pins_memory and torch.accelerator.is_available(),
            generator=torch.Generator(),  # or each pass would draw from the global one
            **options,
        )

    def _loader(self, images: ImageSource, augment: AugmentSettings, plans: Any) -> PatientLoader:
        workers = min(self._workers(), max(1, len(plans)))  # each takes time to start
        if workers:
            start_fork_server(__name__)
        batches, lasting = self.batches(images, augment), workers > 0 and start_method() != "fork"
        return self.data_loader(batches, workers, sampler=plans, persistent_workers=lasting)

    @property
    def batches_at_once(self) -> int:
        """How many batches are being made at one time."""
        return max(1, min(self._workers(), self.cores))

    @property
    def batches_ahead(self) -> int:
        """The most batches that are planned before the step that takes them starts."""
        return 2 * self._workers() + 2

    def training(
        self,
        index: Index,
        augment: AugmentSettings,
        seed: int,
        batches: range,
        epoch_length: int,
        progress: Progress | None = None,
    ) -> Iterable[Batch]:
        """This rank's part of the run's batches that have the numbers `batches`."""
        rules, size = self.settings.preprocessing, self.settings.batch_size
        stream = seed, batches, epoch_length, self.rank, self.ranks, progress
        return self._training(TrainingPlans(index, rules, augment, size, *stream))

    def _training(self, plans: TrainingPlans) -> Iterable[Batch]:
        images = self._on_disk(plans.index) or source_in_memory(
            plans.index,
            plans.rules,
            plans.augment,
            self.task.fields(plans.index),
            room_to_keep(self.ranks_on_node),
        )
        loader = self._loader(images, plans.augment, plans)
        loader.cure_for_waiting = self._cure_for_waiting(images, plans)
        return loader

    def _cure_for_waiting(self, images: ImageSource, plans: TrainingPlans) -> str:
        cures, workers = [], self._workers()
        if workers < max(self.cores - 2, 1) and self.cores > 1:
            cures.append(f"Raise data.num_workers from {workers}, as there are {self.cores} cores.")
        if not (images.kept_images or self.settings.cache_images) and plans.index.digests.all():
            size = kept_shapes(plans.index, plans.rules, plans.augment).prod(1).sum() / 1e9
            cures.append(
                f"The decoded images take {size:,.1f} GB, too much to keep in memory. "
                "data.cache_images=true keeps them on disk."
            )
        if plans.augment.transforms:
            cures.append("Try it without augment.transforms, which may be slow.")
        return " ".join(cures) or f"Give each device more cores than its {self.cores}."

    def evaluation(self, index: Index) -> DataLoader:
        """This rank's part of a split, without augmentation or targets."""
        rules, size = self.settings.preprocessing, self.settings.batch_size
        size = 1 if rules.tile else size  # one image makes many batches of tiles
        plans = evaluation_plans(index, rules, size, self.fixed_shapes, self.rank, self.ranks)
        return self._loader(self._on_disk(index) or ImageSource(index), NO_AUGMENTATION, plans)
