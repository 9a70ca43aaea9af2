"""Masks in training: each is a small patch that spans its object's box."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image
from pycocotools import mask as mask_codec
from torch import Tensor

from anydet.batches.transforms.fields import Field, PlacedObject
from anydet.datasets.index import Index
from anydet_runtime.outputs.run_lengths import compress, decode_columns, encode_window
from anydet_runtime.structures import Size

PATCH = 112
_MASK, _BOX_ONLY = 1, 2  # a bitmap's value tells whether its object has a mask of its own


def draw_patch(index: Index, item: int, box: np.ndarray, size: Size) -> np.ndarray | None:
    """Return uint8 [P, P], 0 to 255, or None for an object without a mask.

    `box` is (x1, y1, x2, y2) within the original image, whose height and width are `size`.
    """
    if parts := index.polygons(item):
        scale = PATCH / (box[2:] - box[:2])
        # The rasteriser walks the whole outline, also where it lies far outside the patch.
        moved = [((part - box[:2]) * scale).clip(-1e5, 1e5).ravel() for part in parts]
        shapes = mask_codec.frPyObjects(moved, PATCH, PATCH)
        return mask_codec.decode(mask_codec.merge(shapes) if len(shapes) > 1 else shapes[0]) * 255
    if len(runs := index.run_lengths(item)):
        x1, y1, x2, y2 = np.clip(box, 0, (size[1], size[0]) * 2).tolist()
        left, top = min(math.floor(x1), size[1] - 1), min(math.floor(y1), size[0] - 1)
        right, bottom = max(math.ceil(x2), left + 1), max(math.ceil(y2), top + 1)
        window = Image.fromarray(decode_columns(runs, size[0], left, right)[top:bottom] * 255)
        inside = (x1 - left, y1 - top, x2 - left, y2 - top)
        return np.asarray(window.resize((PATCH, PATCH), Image.Resampling.BOX, inside))
    return None


def tightened(index: Index, item: int, box: np.ndarray, size: Size) -> np.ndarray | None:
    """Shrink `box` to what it shows of an object's mask, or return None if that is nothing."""
    if (patch := draw_patch(index, item, box, size)) is None:
        return box
    xs, ys = np.flatnonzero(patch.any(0)), np.flatnonzero(patch.any(1))
    if not len(xs):
        return None
    shares = np.array([xs[0], ys[0], xs[-1] + 1, ys[-1] + 1]) / PATCH
    return (box[:2] + shares.reshape(2, 2) * (box[2:] - box[:2])).ravel()


class MaskPatches(Field):
    """Each object's mask, as uint8 [P, P]."""

    name, presence = "masks", "has_mask"

    def blank(self, slots: tuple[int, int]) -> np.ndarray:
        return np.zeros((*slots, PATCH, PATCH), np.uint8)

    def within(self, item: int, box: np.ndarray, size: Size) -> np.ndarray | None:
        return draw_patch(self.index, item, box, size)

    def kept_shapes(self) -> np.ndarray:
        return np.outer(self.index.has_mask, (PATCH, PATCH))

    def turned(self, value: np.ndarray, hflip: bool, vflip: bool, transposed: bool) -> np.ndarray:
        patch = value[:: -1 if vflip else 1, :: -1 if hflip else 1]
        return patch.T if transposed else patch

    def for_transforms(self, objects: Sequence[PlacedObject], size: Size) -> Tensor:
        """uint8 [N, h, w], with each object's mask, or else its filled box."""
        from torchvision import tv_tensors

        bitmaps = np.zeros((len(objects), *size), np.uint8)
        for bitmap, each in zip(bitmaps, objects, strict=True):
            corners = each.box.round().astype(int)
            left, top = np.minimum(corners[:2], (size[1] - 1, size[0] - 1))
            right, bottom = np.maximum(corners[2:], (left + 1, top + 1))
            window = bitmap[top:bottom, left:right]
            if self.name in each.fields:
                window[_resized(each.fields[self.name], window.shape) > 127] = _MASK
            else:
                window[:] = _BOX_ONLY
        return tv_tensors.Mask(bitmaps)

    def from_transforms(self, moved: np.ndarray, placed: PlacedObject) -> PlacedObject | None:
        """The box is taken from the bitmap [h, w], since a rotated box would not be tight."""
        xs, ys = np.flatnonzero(moved.any(0)), np.flatnonzero(moved.any(1))
        if not len(xs):
            return None
        box = np.array([xs[0], ys[0], xs[-1] + 1, ys[-1] + 1])
        window = moved[box[1] : box[3], box[0] : box[2]]
        if window.max() == _BOX_ONLY:
            return placed._replace(box=box)
        patch = _resized(window * np.uint8(255), (PATCH, PATCH))
        return placed._replace(box=box, fields={**placed.fields, self.name: patch})

    def as_coco(self, value: np.ndarray, box: Sequence[int], canvas: Size) -> dict[str, Any]:
        x1, y1, x2, y2 = box
        window = _resized(value, (y2 - y1, x2 - x1)) > 127
        return {"segmentation": compress(encode_window(window, y1, x1, canvas), canvas)}


def _resized(pixels: np.ndarray, size: Sequence[int]) -> np.ndarray:
    return np.asarray(Image.fromarray(pixels).resize((size[1], size[0]), Image.Resampling.BILINEAR))
