"""Turning a plan into a batch of tensors. This is the work of a loader's worker."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional
from torch.utils.data import Dataset

from anydet.batches.arrays import as_batch
from anydet.batches.loading.image_cache import ImageSource
from anydet.batches.loading.plans import PADDING_ROW, BatchPlan
from anydet.batches.loading.samples import Samples
from anydet.batches.transforms.canvases import (
    blank_canvases,
    pad_square,
    paste,
)
from anydet.batches.transforms.colours import jitter_colours
from anydet.batches.transforms.custom import CustomTransforms
from anydet.batches.transforms.fields import Field, PlacedObject
from anydet.batches.transforms.seeding import torch_seeded
from anydet.batches.transforms.tiles import WholeImages
from anydet.datasets.images import read_image, resize
from anydet.datasets.settings import AugmentSettings
from anydet.structures import Batch, ClassificationBatch, DetectionBatch, Targets
from anydet_runtime.predict.fitting import (
    GREY,
    classifier_inputs,
    detector_inputs,
    size_for_classifier,
)
from anydet_runtime.preprocessing import Preprocessing, resized, scaled


def object_capacity(count: int) -> int:
    """The ladder of slot counts: 8, 16, 32, ..."""
    return max(8, 1 << (count - 1).bit_length())


def _v2() -> Any:
    """torchvision's transforms. Importing them takes two seconds, which predicting is spared."""
    from torchvision.transforms import v2

    return v2


class DetectionBatches(Dataset[Batch | WholeImages]):
    """A detector's batches, by plan.

    With `fixed_shapes`, every batch has slots for the dataset's most crowded image.
    """

    def __init__(
        self,
        images: ImageSource,
        rules: Preprocessing,
        augment: AugmentSettings,
        fields: Sequence[Field] = (),
        fixed_shapes: bool = False,
    ) -> None:
        self.images, self.index = images, images.index
        self.rules, self.augment, self.fields = rules, augment, fields
        self.samples = Samples(images, rules, augment, fields)
        self.custom = CustomTransforms(augment.transforms)
        self.min_slots = int(np.diff(self.index.object_offsets).max()) if fixed_shapes else 0

    def __getitem__(self, plan: BatchPlan) -> Batch | WholeImages:
        if plan.seeds is None:
            return self._for_tiles(plan) if self.rules.tile else self._for_evaluation(plan)
        images, sizes, objects = blank_canvases(len(plan.rows), plan.canvas), [], []
        for canvas, row, seed in zip(images, plan.rows, plan.seeds, strict=True):
            pixels, placed = self._augmented(row, seed, plan)
            paste(canvas, pixels)
            sizes.append(pixels.shape[1:])
            objects.append(placed)
        targets = self._targets(objects, plan.seeds)
        return DetectionBatch(images, torch.tensor(sizes), torch.tensor(plan.rows), targets)

    def _for_tiles(self, plan: BatchPlan) -> WholeImages:
        images = [None if row == PADDING_ROW else read_image(self.index, row) for row in plan.rows]
        frames = torch.tensor([self.index.size(row) for row in plan.rows])
        return WholeImages(images, frames, torch.tensor(plan.rows))

    def _for_evaluation(self, plan: BatchPlan) -> Batch:
        frames = [self.index.size(row) for row in plan.rows]
        images = [
            None
            if row == PADDING_ROW
            else self.images.for_evaluation(row, resized(frame, self.rules))
            for row, frame in zip(plan.rows, frames, strict=True)
        ]
        return as_batch(detector_inputs(images, frames, plan.canvas, self.rules), plan.rows)

    def _augmented(self, row: int, seed: int, plan: BatchPlan) -> tuple[Tensor, list[PlacedObject]]:
        rng = np.random.default_rng(seed)
        pixels, objects = self.samples.draw(row, plan, rng)
        if self.augment.color_jitter:
            pixels = jitter_colours(pixels, self.augment.color_jitter, rng)
        if self.custom:
            return self.custom.for_detector(pixels, objects, self.fields, plan.canvas, seed)
        return pixels, objects

    def _targets(self, objects: list[list[PlacedObject]], seeds: list[int]) -> Targets:
        shape = len(objects), object_capacity(max(self.min_slots, *map(len, objects)))
        boxes, labels = np.zeros((*shape, 4), np.float32), np.zeros(shape, np.int64)
        valid = np.zeros(shape, bool)
        values = {field.name: field.blank(shape) for field in self.fields}
        present = {field.name: np.zeros(shape, bool) for field in self.fields}
        for n, placed in enumerate(objects):
            for slot, each in enumerate(placed):
                boxes[n, slot], labels[n, slot], valid[n, slot] = each.box, each.label, True
                for name, value in each.fields.items():
                    values[name][n, slot], present[name][n, slot] = value, True
        values |= {field.presence: present[field.name] for field in self.fields}
        values |= {"boxes": boxes, "labels": labels, "valid": valid}
        tensors = {name: torch.from_numpy(array) for name, array in values.items()}
        return Targets(seeds=torch.tensor(seeds, dtype=torch.int64), **tensors)


class ClassificationBatches(Dataset[Batch]):
    """A classifier's batches, by plan."""

    def __init__(self, images: ImageSource, rules: Preprocessing, augment: AugmentSettings) -> None:
        self.images, self.index, self.rules = images, images.index, rules
        self.custom = CustomTransforms(augment.transforms)
        self.color_jitter, v2 = augment.color_jitter, _v2()
        steps = (
            (augment.hflip, v2.RandomHorizontalFlip(augment.hflip)),
            (augment.vflip, v2.RandomVerticalFlip(augment.vflip)),
            (augment.trivial_augment, v2.TrivialAugmentWide(interpolation=2, fill=GREY)),
            (augment.erasing, v2.RandomErasing(augment.erasing, value=GREY)),
        )
        self.steps = [step for wanted, step in steps if wanted]
        mixes = ((augment.mixup, v2.MixUp), (augment.cutmix, v2.CutMix))
        self.mixes = [mix(alpha=float(alpha)) for alpha, mix in mixes if alpha]

    def _vary(self, pixels: Tensor, seed: int) -> Tensor:
        if self.rules.resize == "crop":
            top, left, height, width = _v2().RandomResizedCrop.get_params(
                pixels, (0.25, 1), (0.75, 1.33)
            )
            pixels = pixels[:, top : top + height, left : left + width]
            pixels = resize(pixels, (self.rules.image_size,) * 2)
        else:
            side, size = self.rules.image_size, (pixels.shape[1], pixels.shape[2])
            pixels = pad_square(resize(pixels, scaled(size, side / max(size))), side)
        if self.color_jitter:
            pixels = jitter_colours(pixels, self.color_jitter, np.random.default_rng(seed))
        for step in self.steps:
            pixels = step(pixels)
        return pixels

    def _evaluation_image(self, row: int) -> Image.Image | None:
        if row == PADDING_ROW:
            return None
        size = self.index.size(row)
        needed = size_for_classifier(size, self.rules) if self.rules.resize == "pad" else size
        return self.images.for_evaluation(row, needed)

    def __getitem__(self, plan: BatchPlan) -> Batch:
        if plan.seeds is None:
            unchanged = [self._evaluation_image(row) for row in plan.rows]
            return as_batch(classifier_inputs(unchanged, self.rules), plan.rows)
        images, rows = blank_canvases(len(plan.rows), plan.canvas), torch.tensor(plan.rows)
        for n, (row, seed) in enumerate(zip(plan.rows, plan.seeds, strict=True)):
            needed = size_for_classifier(self.index.size(row), self.rules)
            image = torch.from_numpy(np.array(self.images.for_training(row, needed)))
            with torch_seeded(seed):
                pixels = self._vary(image.permute(2, 0, 1), seed)
            paste(images[n], self.custom.for_classifier(pixels, seed) if self.custom else pixels)
        labels = torch.from_numpy(self.index.labels[plan.rows])
        targets = functional.one_hot(labels, len(self.index.classes)).float()
        if self.mixes:
            with torch_seeded(sum(plan.seeds)):
                mixed, targets = _v2().RandomChoice(self.mixes)(images.float(), targets)
            images.copy_(mixed.round())
        return ClassificationBatch(images, rows, targets)
