"""A mask as polygons."""

from typing import Any

import contourpy
import numpy as np

from anydet_runtime.outputs.run_lengths import mask_window


def _area(points: np.ndarray) -> float:
    x, y = points.T
    return abs(float(x @ np.roll(y, 1) - y @ np.roll(x, 1))) / 2


def _simplified(ring: np.ndarray) -> np.ndarray:
    """A closed ring [n, 2] with fewer points, for a person to edit. Small ones keep more."""
    from matplotlib.path import Path  # only pre-labels need it

    path = Path(ring)
    path.should_simplify, path.simplify_threshold = True, min(1.5, _area(ring) ** 0.5 / 40)
    points = np.array(path.cleaned(simplify=True).vertices)[:-1]  # without the mark of its end
    distinct = points[np.abs(points - np.roll(points, 1, 0)).max(1) > 1e-6]
    return distinct if len(distinct) >= 3 else ring[:-1]


def polygons_of(mask: dict[str, Any]) -> list[np.ndarray]:
    """The outline [n, 2] of each part of a mask, the largest first. Holes are filled."""
    if not (window := mask_window(mask)):
        return []
    pixels, top, left = window
    generator = contourpy.contour_generator(
        z=np.pad(pixels, 1).astype(float), fill_type="OuterOffset"
    )
    filled: Any = generator.filled(0.5, 2)
    rings = [each[: ends[1]] for each, ends in zip(*filled, strict=True)]
    corner = np.array([left, top]) - 0.5  # the padding is a pixel, and a pixel's centre half of one
    return [_simplified(ring + corner) for ring in sorted(rings, key=_area, reverse=True)]


def as_one_polygon(parts: list[np.ndarray]) -> np.ndarray:
    """Parts joined by bridges without width, for formats that give an object one polygon."""
    whole = parts[0]
    for part in parts[1:]:
        distances = np.linalg.norm(whole[:, None] - part, axis=2)
        start, entry = np.unravel_index(distances.argmin(), distances.shape)
        detour = np.concatenate((part[entry:], part[: entry + 1]))
        whole = np.concatenate((whole[: start + 1], detour, whole[start:]))
    return whole
