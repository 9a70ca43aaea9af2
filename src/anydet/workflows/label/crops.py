"""The parts of an image that SAM is shown, so that it sees small objects large enough."""

from collections.abc import Iterator

import numpy as np

from anydet_runtime.structures import Size

_SMALLEST_OBJECT = 1 / 32  # of a crop's side: two of SAM's cells
_SMALLEST_CROP = 512  # pixels; SAM already enlarges this twofold
_MARGIN = 1 / 16  # of a crop's side, which an object keeps around it


def _start(starts: np.ndarray, side: int, limit: int) -> int:
    """Where a crop of `side` begins, that has room before all of `starts`."""
    return int(np.clip(starts.min() - side * _MARGIN, 0, max(limit - side, 0)))


def crops_for(corners: np.ndarray, size: Size) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each crop's corners [4] and its objects' rows, so that every object has one crop.

    A crop's side is the image's, halved until its objects are large enough. The closest crops come
    first, and take every object that they hold. So an image without small objects is one crop.

    Args:
        corners: [O, 4] of the boxes, within an image of `size`
    """
    limits, starts, ends = np.array(size[::-1]), corners[:, :2], corners[:, 2:]
    most = max(0, np.floor(np.log2(max(size) / _SMALLEST_CROP)))
    halvings = np.ceil(np.log2(_SMALLEST_OBJECT * max(size) / (ends - starts).max(1))).clip(0, most)
    waiting = np.ones(len(corners), bool)
    for first in np.lexsort((starts[:, 1], -halvings)).tolist():
        if not waiting[first]:
            continue
        side = int(np.ceil(max(size) / 2 ** halvings[first]))
        reach = side * (1 - 2 * _MARGIN) - 1
        near = (ends[first, 0] - starts[:, 0] <= reach) & (ends[:, 1] - starts[first, 1] <= reach)
        near &= waiting & (halvings == halvings[first])
        near[first] = True
        left = _start(starts[near, 0], side, limits[0])
        start = np.array([left, _start(starts[[first], 1], side, limits[1])])
        end, room = np.minimum(start + side, limits), side * _MARGIN / 2
        inside = ((starts >= start + room) | (start == 0)) & (
            (ends <= end - room) | (end == limits)
        )
        rows = np.flatnonzero(waiting & inside.all(1))
        waiting[rows] = False
        yield np.concatenate((start, end)), rows
