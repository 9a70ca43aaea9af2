"""Finding the boxes that overlap, without comparing every box with every other."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from pycocotools import mask as mask_codec

_AT_ONCE = 32  # boxes of the first set that are compared with all their neighbours


class Pairs(NamedTuple):
    """P pairs of boxes, each by its number in its set."""

    first: np.ndarray  # [P]
    second: np.ndarray  # [P]
    iou: np.ndarray  # [P]


def _neighbourhoods(
    first: np.ndarray, second: np.ndarray, ours: np.ndarray, theirs: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Halve the boxes `ours` as a k-d tree does. Each part keeps those of `theirs` in its reach."""
    if not (len(ours) and len(theirs)):
        return
    if len(ours) <= _AT_ONCE:
        yield ours, theirs
        return
    starts, sizes = first[ours, :2], first[ours, 2:]
    centres, others = starts + sizes / 2, second[theirs]
    order = centres[:, np.ptp(centres, axis=0).argmax()].argsort()
    for half in np.array_split(order, 2):
        low, high = starts[half].min(0), (starts[half] + sizes[half]).max(0)
        near = ((others[:, :2] < high) & (others[:, :2] + others[:, 2:] > low)).all(1)
        yield from _neighbourhoods(first, second, ours[half], theirs[near])


def overlapping(
    first: np.ndarray,
    second: np.ndarray,
    crowd: np.ndarray,
    images: list[tuple[np.ndarray, np.ndarray]],
    least_iou: float,
) -> Pairs:
    """The pairs of `first` [A, 4] and `second` [B, 4], both x, y, width, height, from `least_iou`.

    Args:
        crowd: [B] bool. The overlap with a crowd is over the area of the first box
        images: the numbers of each image's boxes in the two sets
    """
    found = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0))]
    for image in images:
        for ours, theirs in _neighbourhoods(first, second, *image):
            iou = mask_codec.iou(first[ours], second[theirs], crowd[theirs].astype(np.uint8))
            a, b = np.nonzero(iou >= least_iou)
            found.append((ours[a], theirs[b], iou[a, b]))
    return Pairs(*map(np.concatenate, zip(*found, strict=True)))
