"""Predicted masks: pasting them into an image's pixels, and moving them from box to box.

A model gives one of two fields. `masks` [N, M, M] are probabilities that span each box.
`image_masks` [N, h, w] are logits that span the image. Pillow would antialias when it shrinks
them, which the networks' authors did not, so the interpolation is done here.
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from .arrays import Found
from .structures import Size

Window = tuple[np.ndarray, int, int]  # boolean pixels, and their top and left in the image

_SIDE_IN_BOX = 56  # for masks that spanned their image


def mask_windows(found: Found, size: Size) -> Iterator[Window] | None:
    """The windows of one image's detections, whichever form their masks have. None without any."""
    if "image_masks" in found:
        return (_enlarged(logits, size) for logits in found.image_masks)
    return _pasted(found.masks, found.boxes, size) if "masks" in found else None


@lru_cache(512)
def _taps(cells: int, length: int) -> tuple[np.ndarray, np.ndarray]:
    """For each pixel of a bilinear resize to `length`: its lower cell, and the next's weight."""
    places = (np.arange(length, dtype=np.float32) + 0.5) * (cells / length) - 0.5
    places = places.clip(0, cells - 1)
    lower = places.astype(int)
    return lower, places % 1


def _above(values: np.ndarray, level: float, size: Size, rows: slice, columns: slice) -> np.ndarray:
    """Where `values` [h, w] exceed `level` once they are resized to `size`, within a window."""
    lower, weight = (each[columns] for each in _taps(values.shape[1], size[1]))
    left = values.take(lower, 1)
    wide = left + (values.take(lower + 1, 1, mode="clip") - left) * weight
    lower, weight = (each[rows] for each in _taps(len(values), size[0]))
    # No slope follows the last row, where the weight is 0.
    rise = (wide[1:] - wide[:-1] if len(wide) > 1 else wide).take(lower, 0, mode="clip")
    rise *= weight[:, None]
    return rise > (level - wide).take(lower, 0)


def _reach(occupied: np.ndarray, length: int) -> slice:
    """Along one axis, the pixels that read an `occupied` cell in a resize to `length`."""
    first, last = np.flatnonzero(occupied)[[0, -1]]
    start, stop = np.searchsorted(_taps(len(occupied), length)[0], (first - 1, last + 1)).tolist()
    return slice(min(start, length - 1), max(stop, start + 1))


def _enlarged(logits: np.ndarray, size: Size) -> Window:
    """Where `logits` [h, w] are positive, once they are resized to the whole image."""
    positive = logits > 0
    if not positive.any():
        return np.zeros((1, 1), bool), 0, 0
    rows, columns = _reach(positive.max(1), size[0]), _reach(positive.max(0), size[1])
    return _above(logits, 0, size, rows, columns), rows.start, columns.start


def with_border(masks: np.ndarray) -> np.ndarray:
    """[N, M, M] -> [N, M + 2, M + 2]. The zeros let a mask fade out at its box's edge."""
    bordered = np.zeros((len(masks), masks.shape[1] + 2, masks.shape[2] + 2), np.float32)
    bordered[:, 1:-1, 1:-1] = masks
    return bordered


def _pasted(masks: np.ndarray, boxes: np.ndarray, size: Size) -> Iterator[Window]:
    """The rounding is torchvision's, so that its weights give its masks."""
    bordered = with_border(masks)
    growth = bordered.shape[-1] / masks.shape[-1]
    centres = (boxes[:, 2:] + boxes[:, :2]) * 0.5
    halves = (boxes[:, 2:] - boxes[:, :2]) * 0.5 * growth
    corners = np.hstack((centres - halves, centres + halves)).astype(int).tolist()
    for mask, (left, top, right, bottom) in zip(bordered, corners, strict=True):
        shape = max(bottom - top + 1, 1), max(right - left + 1, 1)
        rows = slice(max(-top, 0), max(size[0] - top, 0))
        columns = slice(max(-left, 0), max(size[1] - left, 0))
        yield _above(mask, 0.5, shape, rows, columns), max(top, 0), max(left, 0)


def resample(
    masks: np.ndarray, spans: np.ndarray, boxes: np.ndarray, side: int, border: int = 0
) -> np.ndarray:
    """`masks` [N, h, w] that cover `spans` [N, 4] -> [N, side, side] that cover `boxes` [N, 4].

    A mask's edge goes on for ever. Its outer `border` cells lie beyond its span.
    """
    steps = (np.arange(side, dtype=np.float32) + 0.5) / side
    points = boxes[:, :2, None] + steps * (boxes[:, 2:] - boxes[:, :2])[..., None]
    sides = (spans[:, 2:] - spans[:, :2]).clip(min=1e-3)
    x, y = ((points - spans[:, :2, None]) / sides[..., None]).swapaxes(0, 1)
    each = np.arange(len(masks))[:, None]
    for shares in (y, x):
        cells = masks.shape[1]
        places = (shares * (cells - 2 * border) + border - 0.5).clip(0, cells - 1)
        lower = places.astype(int)
        first, second = masks[each, lower], masks[each, np.minimum(lower + 1, cells - 1)]
        masks = (first + (second - first) * (places % 1)[..., None]).swapaxes(1, 2)
    return masks


def with_masks_in_boxes(found: Found, size: Size) -> Found:
    """Detections [N] in an image of `size`, with masks that can move with their boxes."""
    if "image_masks" not in found:
        return found
    spans = np.array([[0, 0, size[1], size[0]]], np.float32)
    logits = resample(found.image_masks, spans, found.boxes, _SIDE_IN_BOX)
    return found.replace(masks=(1 + np.tanh(logits / 2)) / 2, image_masks=None)
