"""An object's mask."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from ...arrays import Arrays, Found
from ...masks import mask_windows, resample, with_border
from ...structures import LabelMap, Size
from ..measurements import measure
from ..run_lengths import compress_all, encode_window, parse_counts
from .field import Field, Result, Row


class Masks(Field):
    """Masks are written as run lengths, and measured on those."""

    key = "segmentation"
    arrays = "masks", "image_masks"
    tolerances: ClassVar = {"mask": 1e-2}
    powers: ClassVar = {"mask_length": 1, "mask_width": 1, "mask_area": 2}

    def encoded(self, found: Found, size: Size) -> list[dict[str, Any]]:
        windows = mask_windows(found, size) or ()
        return compress_all([encode_window(*window, size) for window in windows], size)

    def columns(self, classes: LabelMap) -> tuple[str, ...]:
        """Every model's table has them."""
        return "mask_area", "mask_length", "mask_width", "mask_angle"

    def cells(self, entries: Sequence[Result], classes: LabelMap) -> list[Row]:
        masks = [entry[self.key] for entry in entries]
        sizes = measure([parse_counts(x["counts"]) for x in masks], [x["size"][0] for x in masks])
        cells = sizes.area, sizes.length.round(2), sizes.width.round(2), sizes.angle.round(1) % 180
        rows = zip(*(each.tolist() for each in cells), strict=True)
        return [dict(zip(self.columns(classes), row, strict=True)) for row in rows]

    def joined(self, parts: Found, box: np.ndarray, weights: np.ndarray | None) -> Arrays:
        masks = resample(with_border(parts.masks), parts.boxes, box[None], parts.masks.shape[-1], 1)
        if weights is None:
            return {"masks": masks.max(0)}
        return {"masks": (weights[:, None, None] * masks).sum(0)}

    def differences(self, expected: Found, actual: Found) -> Arrays:
        """Of probabilities."""
        if "masks" in expected:
            return {"mask": expected.masks - actual.masks}
        return {"mask": (np.tanh(expected.image_masks / 2) - np.tanh(actual.image_masks / 2)) / 2}
