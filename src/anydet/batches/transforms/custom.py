"""The transforms that `augment.transforms` names, applied to an image with its objects."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from anydet.base.instantiation import instantiate
from anydet.batches.transforms.patches import PATCH
from anydet.batches.transforms.placement import PlacedObject
from anydet.batches.transforms.seeding import all_seeded
from anydet.datasets.canvases import Size, scaled
from anydet.datasets.images import resize
from anydet_runtime.errors import UserError, first_line

_KEY = "augment.transforms"
_MASK, _BOX_ONLY = 1, 2  # a bitmap's value tells whether its object has a mask of its own


def _bitmaps(objects: Sequence[PlacedObject], size: Size) -> Tensor:
    """uint8 [N, h, w], with each object's mask, or else its filled box."""
    bitmaps = np.zeros((len(objects), *size), np.uint8)
    for bitmap, (box, _, patch) in zip(bitmaps, objects, strict=True):
        left, top = np.minimum(box[:2].round().astype(int), (size[1] - 1, size[0] - 1))
        right, bottom = np.maximum(box[2:].round().astype(int), (left + 1, top + 1))
        window = bitmap[top:bottom, left:right]
        if patch is None:
            window[:] = _BOX_ONLY
        else:
            enlarged = Image.fromarray(patch).resize(window.shape[::-1], Image.Resampling.BILINEAR)
            window[np.asarray(enlarged) > 127] = _MASK
    return torch.from_numpy(bitmaps)


def _from_bitmap(bitmap: np.ndarray, label: int) -> PlacedObject | None:
    """The object that a bitmap [h, w] shows. Its box is tight, as a rotated box would not be."""
    xs, ys = np.flatnonzero(bitmap.any(0)), np.flatnonzero(bitmap.any(1))
    if not len(xs):
        return None
    box = np.array([xs[0], ys[0], xs[-1] + 1, ys[-1] + 1])
    window = bitmap[box[1] : box[3], box[0] : box[2]]
    if window.max() == _BOX_ONLY:
        return PlacedObject(box, label, None)
    patch = Image.fromarray(window * np.uint8(255)).resize(
        (PATCH, PATCH), Image.Resampling.BILINEAR
    )
    return PlacedObject(box, label, np.asarray(patch))


def _from_box(box: np.ndarray, label: int, size: Size) -> PlacedObject | None:
    box = box.clip(0, size[::-1] * 2)
    return PlacedObject(box, label, None) if (box[2:] - box[:2]).min() >= 1 else None


class CustomTransforms:
    """torchvision v2 transforms, or any callables that take and return what those do."""

    def __init__(self, settings: Sequence[dict[str, Any]]) -> None:
        self.transforms = instantiate(settings, _KEY)
        for n, transform in enumerate(self.transforms):
            if not callable(transform):
                raise UserError(f"{_KEY}[{n}] is not a transform. Give it a _target_.")

    def __bool__(self) -> bool:
        return bool(self.transforms)

    def _apply(self, seed: int, pixels: Tensor, *target: dict[str, Tensor]) -> tuple[Any, ...]:
        """Return uint8 [3, h, w], followed by the target if there is one."""
        from torchvision import tv_tensors

        sample: Any = (tv_tensors.Image(pixels.contiguous()), *target)
        with all_seeded(seed):
            for n, transform in enumerate(self.transforms):
                try:
                    sample = transform(*sample) if target else (transform(*sample),)
                except Exception as error:  # whatever a user's transform raises
                    raise UserError(f"{_KEY}[{n}] has failed: {first_line(error)}.") from error
        image = sample[0]
        if not (isinstance(image, Tensor) and image.dtype == torch.uint8):
            raise UserError(
                f"{_KEY} must leave the image a uint8 tensor. Drop ToDtype, Normalize and the "
                "like: each model normalises its own input."
            )
        return image.as_subclass(Tensor).expand(3, -1, -1), *sample[1:]

    def for_classifier(self, pixels: Tensor, seed: int) -> Tensor:
        """uint8 [3, side, side] -> the same shape."""
        return resize(self._apply(seed, pixels)[0], (pixels.shape[1], pixels.shape[2]))

    def for_detector(
        self, pixels: Tensor, objects: list[PlacedObject], masks: bool, canvas: Size, seed: int
    ) -> tuple[Tensor, list[PlacedObject]]:
        """Transform uint8 [3, h, w] with its objects. A result larger than `canvas` is shrunk."""
        from torchvision import tv_tensors

        size = pixels.shape[1], pixels.shape[2]
        boxes = np.array([each.box for each in objects], np.float32).reshape(-1, 4)
        target = {
            "boxes": tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=size),
            "labels": torch.tensor([each.label for each in objects], dtype=torch.int64),
        }
        if masks:
            target["masks"] = tv_tensors.Mask(_bitmaps(objects, size))
        pixels, target = self._apply(seed, pixels, target)
        size, labels = (pixels.shape[1], pixels.shape[2]), target["labels"].tolist()
        if masks:
            moved = map(_from_bitmap, target["masks"].numpy(), labels)
        else:
            moved = map(_from_box, target["boxes"].numpy(), labels, [size] * len(labels))
        fitted = scaled(size, min(1, canvas[0] / size[0], canvas[1] / size[1]))
        factor = np.tile(np.divide(fitted, size)[::-1], 2)
        kept = [each._replace(box=each.box * factor) for each in moved if each]
        return resize(pixels, fitted), kept
