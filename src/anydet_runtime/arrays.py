"""What goes into a model, and what comes out: arrays by name.

Shape letters: B images on a canvas of H by W, with D detection slots each; N detections without
padding; K classes; M the side of a mask. Boxes are float32 (x1, y1, x2, y2) in pixels.
"""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from .structures import Size

# A graph's tensors by name. Its inputs are `images`, uint8 [B, H, W, 3], and for a detector
# `sizes`, int64 [B, 2]: the height and width that each image covers.
Arrays = dict[str, np.ndarray]

_COORDINATES = "boxes", "keypoints"  # the fields whose last axis holds x, y, x, y, ...


class Found(SimpleNamespace):
    """A model's output, as arrays by name whose leading axes agree. Indexing selects from all.

    A detector's has the fields below, best first, and any others that it gives, such as `masks`.
    A classifier's has `scores` [B, K] alone.
    """

    boxes: np.ndarray  # [..., 4]
    scores: np.ndarray  # float32
    labels: np.ndarray  # int64
    valid: np.ndarray  # bool; false for padding

    def __len__(self) -> int:
        return len(self.scores)

    def __contains__(self, name: str) -> bool:
        return name in vars(self)

    def __getitem__(self, chosen: Any) -> "Found":
        return Found(**{name: field[chosen] for name, field in vars(self).items()})

    @staticmethod
    def concatenate(parts: Sequence["Found"]) -> "Found":
        """The `parts` in a row. They have the same fields."""
        fields = [vars(part) for part in parts]
        return Found(**{name: np.concatenate([f[name] for f in fields]) for name in fields[0]})

    def replace(self, **changes: np.ndarray | None) -> "Found":
        """A copy with these fields set. None removes one."""
        fields = vars(self) | changes
        return Found(**{name: field for name, field in fields.items() if field is not None})

    def without_padding(self) -> "Found":
        """The valid slots alone."""
        return self[self.valid]

    def moved(self, size: Sequence[int], window: Sequence[float]) -> "Found":
        """From the pixels of an image of `size` to those in which it covers the box `window`."""
        start, end = np.array(window, np.float32).reshape(2, 2)
        scale = (end - start) / np.array(size[::-1], np.float32)

        def move(field: np.ndarray) -> np.ndarray:
            return field * np.resize(scale, field.shape[-1]) + np.resize(start, field.shape[-1])

        return self.replace(**{k: move(vars(self)[k]) for k in _COORDINATES if k in self})

    def resized(self, size: Sequence[int], to: Size) -> "Found":
        """One image's valid detections, from the pixels of an image of `size` `to` another's."""
        return self.without_padding().moved(size, (0, 0, to[1], to[0]))
