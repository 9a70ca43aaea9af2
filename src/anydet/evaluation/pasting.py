"""From a predicted mask to the image's pixels, without touching the rest of the image."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from anydet.structures import Detections

Window = tuple[np.ndarray, int, int]  # boolean pixels, and their top and left in the image


def mask_windows(found: Detections, size: tuple[int, int]) -> Iterator[Window] | None:
    """The windows of one image's detections, whichever form their masks have. None without any."""
    if found.image_masks is not None:
        return (_enlarged(logits, size) for logits in found.image_masks.numpy())
    return None if found.masks is None else paste_in_boxes(found.masks, found.boxes, size)


def _taps(occupied: np.ndarray, length: int) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
    """Along one axis, the pixels that read an `occupied` cell in a bilinear resize to `length`.

    Returns the first such pixel, and for each its two cells and the second one's weight.
    """
    cells, (first, last) = len(occupied), np.flatnonzero(occupied)[[0, -1]]
    places = ((np.arange(length) + 0.5) * cells / length - 0.5).clip(0, cells - 1)
    start = min(int(np.searchsorted(places, first - 1)), length - 1)
    places = places[start : max(np.searchsorted(places, last + 1), start + 1)]
    lower = places.astype(int)
    return start, lower, np.minimum(lower + 1, cells - 1), (places - lower).astype(np.float32)


def _enlarged(logits: np.ndarray, size: tuple[int, int]) -> Window:
    """Where `logits` [h, w] are positive, once they are resized to the whole image."""
    positive = logits > 0
    if not positive.any():
        return np.zeros((1, 1), bool), 0, 0
    left, lower, upper, weight = _taps(positive.max(0), size[1])
    logits = logits[:, lower] * (1 - weight) + logits[:, upper] * weight
    top, lower, upper, weight = _taps(positive.max(1), size[0])
    return logits[lower] * (1 - weight[:, None]) + logits[upper] * weight[:, None] > 0, top, left


def paste_in_boxes(masks: Tensor, boxes: Tensor, size: tuple[int, int]) -> Iterator[Window]:
    """Yield the boolean window that each of `masks` [D, M, M] fills, with its top and left.

    The rounding is torchvision's, so that its weights give its masks.
    """
    # A border of zeros lets the mask fade out at the box's edge.
    bordered = functional.pad(masks, (1,) * 4)[:, None, None]
    growth = bordered.shape[-1] / masks.shape[-1]
    centres = (boxes[:, 2:] + boxes[:, :2]) * 0.5
    halves = (boxes[:, 2:] - boxes[:, :2]) * 0.5 * growth
    corners = torch.cat((centres - halves, centres + halves), 1).long().tolist()
    for mask, (left, top, right, bottom) in zip(bordered, corners, strict=True):
        shape = max(bottom - top + 1, 1), max(right - left + 1, 1)
        window = functional.interpolate(mask, shape, mode="bilinear").numpy()[0, 0]
        rows = slice(max(-top, 0), max(size[0] - top, 0))
        columns = slice(max(-left, 0), max(size[1] - left, 0))
        yield window[rows, columns] > 0.5, max(top, 0), max(left, 0)
