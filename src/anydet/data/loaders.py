"""Data loaders that deliver whole batches."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from anydet.data.batches import ClassificationBatches, DetectionBatches
from anydet.data.image_cache import CachedImages, ImageSource
from anydet.data.index import Index
from anydet.data.patient_loader import PatientLoader
from anydet.data.plans import TrainingPlans, evaluation_plans
from anydet.data.settings import AugmentSettings, DataSettings
from anydet.signals import leave_signals_to_parent, start_fork_server, start_method
from anydet.structures import Batch


@dataclass(frozen=True)
class Loaders:
    """Makes the loaders of one process."""

    settings: DataSettings
    masks: bool
    fixed_shapes: bool = False
    on_accelerator: bool = False
    rank: int = 0
    ranks: int = 1
    cores: int = 1  # this process's share of the machine
    pins_memory: bool = False

    def _workers(self) -> int:
        if self.settings.num_workers is not None:
            return self.settings.num_workers
        if not self.on_accelerator:  # workers take their cores from the model
            return min(4, torch.get_num_threads() // 8)
        # On Windows and macOS each worker imports torch for itself, in seconds and 700 MB.
        return min(4 if start_method() == "spawn" else 8, max(1, self.cores - 1))

    def batches(self, images: ImageSource, augment: AugmentSettings) -> Dataset:
        rules = self.settings.preprocessing
        if images.index.has_boxes:
            return DetectionBatches(images, rules, augment, self.masks, self.fixed_shapes)
        return ClassificationBatches(images, rules, augment)

    def _loader(self, index: Index, augment: AugmentSettings, plans: Any) -> DataLoader:
        if self._workers():
            start_fork_server(__name__)
        cached = self.settings.cache_images and index.digests.all()
        return PatientLoader(
            self.batches(CachedImages(index) if cached else ImageSource(index), augment),
            batch_size=None,
            sampler=plans,
            collate_fn=_unchanged,
            num_workers=self._workers(),
            worker_init_fn=leave_signals_to_parent,
            persistent_workers=self._workers() > 0 and start_method() != "fork",
            pin_memory=self.pins_memory and torch.accelerator.is_available(),
            generator=torch.Generator(),  # or each pass would draw from the global one
        )

    def training(
        self, index: Index, augment: AugmentSettings, seed: int, batches: range, epoch_length: int
    ) -> Iterable[Batch]:
        rules, size = self.settings.preprocessing, self.settings.batch_size
        plans = TrainingPlans(
            index, rules, augment.scales, size, seed, batches, epoch_length, self.rank, self.ranks
        )
        return self._loader(index, augment, plans)

    def evaluation(self, index: Index) -> DataLoader:
        rules, size = self.settings.preprocessing, self.settings.batch_size
        plans = evaluation_plans(index, rules, size, self.fixed_shapes, self.rank, self.ranks)
        return self._loader(index, AugmentSettings(), plans)


def _unchanged(batch: Any) -> Any:
    return batch
