"""An object's mask."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from ...arrays import Arrays, Found
from ...masks import mask_windows, resample, with_border
from ...structures import LabelMap, Size
from ..run_lengths import compress_all, encode_window, parse_counts
from .field import Field, Result, Row


class Masks(Field):
    """Masks are written as run lengths, and measured on those."""

    key = "segmentation"
    arrays = "masks", "image_masks"
    tolerances: ClassVar = {"mask": 1e-2}
    powers: ClassVar = {"mask_area": 2}

    def encoded(self, found: Found, size: Size) -> list[dict[str, Any]]:
        windows = mask_windows(found, size) or ()
        return compress_all([encode_window(*window, size) for window in windows], size)

    def columns(self, classes: LabelMap) -> tuple[str, ...]:
        """Every model's table has them."""
        return ("mask_area",)

    def cells(self, entries: Sequence[Result], classes: LabelMap) -> list[Row]:
        runs = (parse_counts(entry[self.key]["counts"]) for entry in entries)
        return [{"mask_area": int(each[1::2].sum())} for each in runs]

    def joined(self, parts: Found, box: np.ndarray, weights: np.ndarray | None) -> Arrays:
        masks = resample(with_border(parts.masks), parts.boxes, box[None], parts.masks.shape[-1], 1)
        if weights is None:
            return {"masks": masks.max(0)}
        return {"masks": (weights[:, None, None] * masks).sum(0)}

    def compared(self, found: Found) -> Arrays:
        if "masks" in found:
            return {"mask": found.masks}
        return {"mask": (1 + np.tanh(found.image_masks / 2)) / 2}  # as probabilities
