"""The shapes that annotation tools draw, as the polygons and run lengths that the index holds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pycocotools import mask as mask_codec

from anydet.data.limits import MAX_COORDINATE, check_pixels
from anydet.data.run_lengths import compress, encode_window, parse_counts
from anydet.data.transforms.canvases import Size


def _turned(points: np.ndarray, centre: tuple[float, float], radians: float) -> list[float]:
    cos, sin = math.cos(radians), math.sin(radians)
    with np.errstate(all="ignore"):  # the audit reports what is not finite
        return (points @ np.array([[cos, sin], [-sin, cos]]) + centre).ravel().tolist()


def ellipse(
    x: float, y: float, x_radius: float, y_radius: float, radians: float = 0
) -> list[float]:
    """An ellipse as a polygon: x, y, x, y, ..."""
    angles = np.arange(64) * (2 * math.pi / 64)
    with np.errstate(all="ignore"):
        points = np.stack((np.cos(angles) * x_radius, np.sin(angles) * y_radius), 1)
    return _turned(points, (x, y), radians)


def rectangle(x1: float, y1: float, x2: float, y2: float, radians: float = 0) -> list[float]:
    """Turned about its centre."""
    corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * ((x2 - x1) / 2, (y2 - y1) / 2)
    return _turned(corners, ((x1 + x2) / 2, (y1 + y2) / 2), radians)


def extent(outline: Sequence[float]) -> tuple[float, float, float, float]:
    """x, y, x, y, ... -> x, y, width, height."""
    xs, ys = outline[::2], outline[1::2]
    return min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)


@dataclass
class Parts:
    """The shapes that a tool has grouped into one object, on an image of `size`."""

    size: Size
    polygons: list[list[float]] = field(default_factory=list)
    boxes: list[list[float]] = field(default_factory=list)  # as outlines; alone they are no mask
    _masks: list[np.ndarray] = field(default_factory=list)

    def add_bitmap(self, window: np.ndarray, top: int, left: int) -> None:
        """Add a mask [h, w] whose corner lies at `top` and `left` in the image."""
        check_pixels(*self.size)
        if min(self.size) <= 0:
            raise ValueError("it has a mask, and its image's size is not given")
        window = window[
            max(-top, 0) : max(self.size[0] - top, 0), max(-left, 0) : max(self.size[1] - left, 0)
        ]
        self._masks.append(encode_window(window, max(top, 0), max(left, 0), self.size))

    def arguments(self) -> dict[str, Any]:
        """For `IndexBuilder.add_object`."""
        outlines = self.polygons + self.boxes
        if not self._masks:
            if self.polygons:
                return {"polygons": outlines}
            return {"box": extent([number for outline in outlines for number in outline])}
        encoded = [compress(runs, self.size) for runs in self._masks]
        if outlines := [outline for outline in outlines if len(outline) >= 6]:
            if not all(abs(number) < MAX_COORDINATE for outline in outlines for number in outline):
                raise ValueError("its polygon lies far outside its image")
            encoded += mask_codec.frPyObjects(outlines, *self.size)
        return {"runs": (parse_counts(mask_codec.merge(encoded)["counts"]), self.size)}
