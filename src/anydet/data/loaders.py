"""Data loaders that deliver whole batches."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from anydet.data.batches import ClassificationBatches, DetectionBatches
from anydet.data.image_cache import CachedImages, ImageSource
from anydet.data.index import Index
from anydet.data.plans import TrainingPlans, evaluation_plans
from anydet.data.settings import AugmentSettings, DataSettings
from anydet.signals import leave_signals_to_parent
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

    def _workers(self) -> int:
        if self.settings.num_workers is not None:
            return self.settings.num_workers
        cores = torch.get_num_threads()
        # On a CPU, workers take their cores from the model.
        return min(8, max(1, cores - 1)) if self.on_accelerator else min(4, cores // 8)

    def batches(self, images: ImageSource, augment: AugmentSettings) -> Dataset:
        rules = self.settings.preprocessing
        if images.index.has_boxes:
            return DetectionBatches(images, rules, augment, self.masks, self.fixed_shapes)
        return ClassificationBatches(images, rules, augment)

    def _loader(self, index: Index, augment: AugmentSettings, plans: Any) -> DataLoader:
        cached = self.settings.cache_images and index.digests.all()
        return DataLoader(
            self.batches(CachedImages(index) if cached else ImageSource(index), augment),
            batch_size=None,
            sampler=plans,
            collate_fn=_unchanged,
            num_workers=self._workers(),
            worker_init_fn=leave_signals_to_parent,
            pin_memory=self.on_accelerator and torch.accelerator.is_available(),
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
