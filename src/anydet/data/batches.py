"""Turning a plan into a batch of tensors. This is the work of a loader's worker."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.data import Dataset
from torchvision.transforms import v2

from anydet.data.canvases import Size, resized, scaled
from anydet.data.fitting import GREY, fit_for_detector, fit_square, pad_square, size_for_classifier
from anydet.data.image_cache import ImageSource
from anydet.data.images import as_pixels, resize
from anydet.data.patches import PATCH
from anydet.data.placement import PlacedObject, largest_size, random_placement
from anydet.data.plans import PADDING_ROW, BatchPlan
from anydet.data.settings import AugmentSettings, Preprocessing
from anydet.structures import ClassificationBatch, DetectionBatch, Targets


def object_capacity(count: int) -> int:
    """The ladder of slot counts: 8, 16, 32, ..."""
    return max(8, 1 << (count - 1).bit_length())


def blank_canvases(count: int, canvas: Size) -> Tensor:
    return torch.zeros(count, *canvas, 3, dtype=torch.uint8).permute(0, 3, 1, 2)


def paste(canvas: Tensor, pixels: Tensor) -> None:
    """uint8 [3, h, w] into the top left of [3, H, W]. NumPy copies whole rows; torch, bytes."""
    rows = pixels.permute(1, 2, 0).numpy()
    canvas.permute(1, 2, 0).numpy()[: rows.shape[0], : rows.shape[1]] = rows


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """torchvision's transforms draw from the global generator, which must stay as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def _color_jitter(strength: float) -> v2.ColorJitter:
    return v2.ColorJitter(strength, strength, strength, strength / 10)


class DetectionBatches(Dataset[DetectionBatch]):
    """With `fixed_shapes`, every batch has slots for the dataset's most crowded image."""

    def __init__(
        self,
        images: ImageSource,
        rules: Preprocessing,
        augment: AugmentSettings,
        masks: bool,
        fixed_shapes: bool = False,
    ) -> None:
        self.images, self.index = images, images.index
        self.rules, self.augment, self.masks = rules, augment, masks
        self.min_slots = int(np.diff(self.index.object_offsets).max()) if fixed_shapes else 0

    def __getitem__(self, plan: BatchPlan) -> DetectionBatch:
        images = blank_canvases(len(plan.rows), plan.canvas)
        sizes = torch.tensor([plan.canvas] * len(plan.rows))
        objects = []
        for n, row in enumerate(plan.rows):
            if row == PADDING_ROW:
                continue
            size = self.index.size(row)
            if plan.seeds is None:
                image = self.images.for_evaluation(row, resized(size, self.rules))
                pixels = fit_for_detector(image, size, self.rules)
            else:
                rng = np.random.default_rng(plan.seeds[n])
                placement = random_placement(
                    size, self.rules, self.augment, plan.scale, plan.canvas, rng
                )
                objects.append(placement.objects(self.index, row, self.masks))
                largest = largest_size(size, self.rules, self.augment)
                image = self.images.for_training(row, placement.resized, largest)
                pixels = placement.pixels(image)
            if plan.seeds and self.augment.color_jitter:
                with _seeded(plan.seeds[n]):
                    pixels = _color_jitter(self.augment.color_jitter)(pixels)
            paste(images[n], pixels)
            sizes[n] = torch.tensor(pixels.shape[1:])
        targets = self._targets(objects, plan.seeds) if plan.seeds else None
        return DetectionBatch(images, sizes, torch.tensor(plan.rows), targets)

    def _targets(self, objects: list[list[PlacedObject]], seeds: list[int]) -> Targets:
        shape = len(objects), object_capacity(max(self.min_slots, *map(len, objects)))
        boxes, labels = np.zeros((*shape, 4), np.float32), np.zeros(shape, np.int64)
        valid, has_mask = np.zeros(shape, bool), np.zeros(shape, bool)
        patches = np.zeros((*shape, PATCH, PATCH) if self.masks else 0, np.uint8)
        for n, placed in enumerate(objects):
            for slot, (box, label, patch) in enumerate(placed):
                boxes[n, slot], labels[n, slot], valid[n, slot] = box, label, True
                if self.masks and patch is not None:
                    patches[n, slot], has_mask[n, slot] = patch, True
        arrays = [boxes, labels, valid, np.array(seeds, np.int64)]
        return Targets(*map(torch.from_numpy, arrays + [patches, has_mask] * self.masks))


class ClassificationBatches(Dataset[ClassificationBatch]):
    def __init__(self, images: ImageSource, rules: Preprocessing, augment: AugmentSettings) -> None:
        self.images, self.index, self.rules = images, images.index, rules
        steps = (
            (augment.hflip, v2.RandomHorizontalFlip(augment.hflip)),
            (augment.vflip, v2.RandomVerticalFlip(augment.vflip)),
            (augment.color_jitter, _color_jitter(augment.color_jitter)),
            (augment.trivial_augment, v2.TrivialAugmentWide(interpolation=2, fill=GREY)),
            (augment.erasing, v2.RandomErasing(augment.erasing, value=GREY)),
        )
        self.steps = [step for wanted, step in steps if wanted]
        mixes = ((augment.mixup, v2.MixUp), (augment.cutmix, v2.CutMix))
        self.mixes = [mix(alpha=float(alpha)) for alpha, mix in mixes if alpha]

    def _vary(self, pixels: Tensor) -> Tensor:
        if self.rules.resize == "crop":
            top, left, height, width = v2.RandomResizedCrop.get_params(
                pixels, (0.25, 1), (0.75, 1.33)
            )
            pixels = pixels[:, top : top + height, left : left + width]
            pixels = resize(pixels, (self.rules.image_size,) * 2)
        else:
            side, size = self.rules.image_size, (pixels.shape[1], pixels.shape[2])
            pixels = pad_square(resize(pixels, scaled(size, side / max(size))), side)
        for step in self.steps:
            pixels = step(pixels)
        return pixels

    def __getitem__(self, plan: BatchPlan) -> ClassificationBatch:
        images, rows = blank_canvases(len(plan.rows), plan.canvas), torch.tensor(plan.rows)
        for n, row in enumerate(plan.rows):
            if row == PADDING_ROW:
                continue
            size = self.index.size(row)
            needed = size_for_classifier(size, self.rules)
            if plan.seeds is None:
                image = self.images.for_evaluation(
                    row, needed if self.rules.resize == "pad" else size
                )
                images[n] = fit_square(image, self.rules)
            else:
                pixels = as_pixels(self.images.for_training(row, needed, needed))
                with _seeded(plan.seeds[n]):
                    images[n] = self._vary(pixels)
        if plan.seeds is None:
            return ClassificationBatch(images, rows)
        labels = torch.from_numpy(self.index.labels[plan.rows])
        targets = functional.one_hot(labels, len(self.index.classes)).float()
        if self.mixes:
            with _seeded(sum(plan.seeds)):
                mixed, targets = v2.RandomChoice(self.mixes)(images.float(), targets)
            images.copy_(mixed.round())
        return ClassificationBatch(images, rows, targets)
