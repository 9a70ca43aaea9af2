"""The shapes that annotation tools draw, as the polygons and run lengths that the index holds."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pycocotools import mask as mask_codec

from anydet.datasets.limits import MAX_COORDINATE
from anydet_runtime.inputs.limits import check_pixels
from anydet_runtime.outputs.run_lengths import compress, encode_window, parse_counts
from anydet_runtime.structures import Size


def recorded_size(height: Any, width: Any) -> Size:
    """An image's size as labels give it: in numbers or texts, or else not at all, which is 0."""
    return int(float(height or 0)), int(float(width or 0))


def outline_of(points: Iterable[Sequence[Any]]) -> list[float]:
    """Pairs of x and y -> x, y, x, y, ..."""
    return [float(number) for x, y in points for number in (x, y)]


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


def rectangle_from_corner(
    x: float, y: float, width: float, height: float, radians: float
) -> list[float]:
    """A rectangle that is turned about its top left corner."""
    return _turned(np.array([[0, 0], [width, 0], [width, height], [0, height]]), (x, y), radians)


def turned_box(box: Sequence[float], degrees: float) -> tuple[float, float, float, float]:
    """The upright box around x, y, width, height, once that is turned about its centre."""
    x, y, width, height = map(float, box)
    return extent(rectangle(x, y, x + width, y + height, math.radians(degrees)))


def extent(outline: Sequence[float]) -> tuple[float, float, float, float]:
    """x, y, x, y, ... -> x, y, width, height."""
    xs, ys = outline[::2], outline[1::2]
    return min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)


@dataclass
class Parts:
    """The shapes that a tool has grouped into one object, on an image of `size`.

    Beside a polygon or a mask, a box is a part of the mask in LabelMe. In CVAT it only bounds the
    object, which `fills_boxes=False` says.
    """

    size: Size
    fills_boxes: bool = True
    polygons: list[list[float]] = field(default_factory=list)
    boxes: list[list[float]] = field(default_factory=list)  # as outlines; alone they are no mask
    _masks: list[np.ndarray] = field(default_factory=list)

    def _check_size(self) -> None:
        check_pixels(*self.size)
        if min(self.size) <= 0:
            raise ValueError("it has a mask, and its image's size is not given")

    def add_bitmap(self, window: np.ndarray, top: int, left: int) -> None:
        """Add a mask [h, w] whose corner lies at `top` and `left` in the image."""
        self._check_size()
        window = window[
            max(-top, 0) : max(self.size[0] - top, 0), max(-left, 0) : max(self.size[1] - left, 0)
        ]
        self._masks.append(encode_window(window, max(top, 0), max(left, 0), self.size))

    def add_polygon(self, outline: list[float], holes: list[list[float]]) -> None:
        """Add a polygon, which becomes a mask if it has holes."""
        if len(outline) < 6 or not (cut := self._encoded(holes)):
            self.polygons.append(outline)
            return
        whole = mask_codec.decode(mask_codec.merge(self._encoded([outline])))
        self.add_bitmap(whole > mask_codec.decode(mask_codec.merge(cut)), 0, 0)

    def _encoded(self, outlines: list[list[float]]) -> list[dict[str, Any]]:
        if not (outlines := [outline for outline in outlines if len(outline) >= 6]):
            return []
        self._check_size()
        if not all(abs(number) < MAX_COORDINATE for outline in outlines for number in outline):
            raise ValueError("its polygon lies far outside its image")
        return mask_codec.frPyObjects(outlines, *self.size)

    def arguments(self) -> dict[str, Any]:
        """For `IndexBuilder.add_object`."""
        corners = [number for outline in self.boxes for number in outline]
        if not (self._masks or self.polygons):
            return {"box": extent(corners)}
        outlines = self.polygons + self.boxes if self.fills_boxes else self.polygons
        box = extent(corners) if corners and not self.fills_boxes else None
        if not self._masks:
            return {"box": box, "polygons": outlines}
        encoded = [compress(runs, self.size) for runs in self._masks] + self._encoded(outlines)
        return {"box": box, "runs": (parse_counts(mask_codec.merge(encoded)["counts"]), self.size)}
