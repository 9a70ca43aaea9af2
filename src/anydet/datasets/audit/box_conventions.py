"""What a box's four numbers mean. COCO says x, y, width and height; converters write others too."""

from dataclasses import replace

import numpy as np

from anydet.datasets.index import Index
from anydet_runtime.errors import UserError

_MEANINGS = {
    "xywh": "[x, y, width, height]",
    "xyxy": "[x1, y1, x2, y2]",
    "cxcywh": "[centre x, centre y, width, height]",
}
_LARGEST_FRACTION = 1.5  # a box may leave its image


def as_xywh(numbers: np.ndarray, box_format: str) -> np.ndarray:
    """[O, 4] in `box_format` -> [O, 4] x, y, width, height."""
    first, second = numbers[:, :2], numbers[:, 2:]
    if box_format == "xyxy":
        return np.concatenate((first, second - first), 1)
    return np.concatenate((first - second / 2, second), 1) if box_format == "cxcywh" else numbers


def _are_fractions(values: np.ndarray) -> bool:
    largest = np.fmax.reduce(values, axis=None, initial=0)  # which passes over NaN
    return bool(0 < largest <= _LARGEST_FRACTION and (values % 1 > 0).any())


def in_pixels(index: Index, limits: np.ndarray) -> Index:
    """Scale boxes that are all fractions of their image, whose width and height are `limits`."""
    if not (np.isfinite(limits).all() and _are_fractions(index.boxes)):
        return index
    vertices, scales = index.vertices, np.ones((len(index.vertices.lengths), 2))
    scales[index.shape_rows] = limits
    if _are_fractions((points := index.points.values.reshape(-1, 4).copy())[:, 1:3]):
        points[:, 1:3] *= np.repeat(scales, index.points.lengths // 4, 0)
        index = index.with_points(points, np.ones(len(points), bool))
    if _are_fractions(vertices.values):
        scaled = vertices.values * np.repeat(scales, vertices.lengths // 2, 0).ravel()
        vertices = type(vertices)(scaled, vertices.offsets)
    boxes, areas = index.boxes * np.tile(limits, 2), np.full_like(index.areas, np.nan)
    return replace(index, boxes=boxes, areas=areas, vertices=vertices)


def _misfits(boxes: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """[O] bool: the box is inverted, or leaves its image."""
    start, sides = boxes[:, :2], boxes[:, 2:]
    return ((start < -1) | (sides < 0) | (start + sides > limits + 1)).any(1)


def _has_its_area(boxes: np.ndarray, areas: np.ndarray) -> np.ndarray:
    return abs(boxes[:, 2] * boxes[:, 3] - areas) <= 0.02 * areas


def better_format(
    index: Index, limits: np.ndarray, doubtful: np.ndarray, box_format: str | None
) -> tuple[str, int] | None:
    """A convention that fits the `doubtful` [O] boxes far better, with an object that shows it.

    A `box_format` that the user has chosen is doubted only if most boxes do not fit it.
    """
    items = np.flatnonzero(doubtful)
    numbers, limits, areas = index.boxes[items], limits[items], index.areas[items]
    read = as_xywh(numbers, box_format or "xywh")
    wrong, count = _misfits(read, limits), len(items)
    needed = count / 2 if box_format else min(count / 2, np.clip(count / 10, 2, 10))
    for other in _MEANINGS:
        boxes = as_xywh(numbers, other)
        if wrong.sum() > needed and _misfits(boxes, limits).sum() * 5 <= wrong.sum():
            return other, int(items[wrong.argmax()])
        proven = _has_its_area(boxes, areas) & ~_has_its_area(read, areas)
        if proven.sum() > count / 2:
            return other, int(items[proven.argmax()])
    return None


def unclear_boxes(example: str, likely: str | None, can_choose: bool) -> UserError:
    """The error for boxes that look like the convention `likely`, or without one like fractions."""
    looks = _MEANINGS[likely] if likely else "fractions of the image"
    if not can_choose:
        cure = "Correct the export, or set data.box_format=xywh to take them as they are"
    elif likely:
        cure = f"Set data.box_format={likely} to read them so"
        cure += ", or xywh if they are as the format says" * (likely != "xywh")
    else:
        choices = ", ".join(f"{name} for {meaning}" for name, meaning in _MEANINGS.items())
        cure = f"Say what they are with data.box_format: {choices}"
    return UserError(f"The boxes look like {looks}, such as {example}. {cure}.")
