"""Whether the values of maps that have no class list are classes or objects."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from anydet.datasets.formats.masks.pixels import object_ids
from anydet_runtime.errors import UserError

_MOST_CLASSES = 64  # in one map
_FEWEST_MAPS = 3  # that show a habit, and not chance


def _is_scattered(values: np.ndarray) -> dict[int, bool]:
    """For each value of a map, whether it covers several separate shapes. Specks do not count."""
    from scipy import ndimage

    present = np.unique(values[values != 0])
    if len(present) > _MOST_CLASSES:
        return dict.fromkeys(present.tolist(), False)
    ranks = np.where(values != 0, np.searchsorted(present, values) + 1, 0)
    scattered = {}
    for rank, place in enumerate(ndimage.find_objects(ranks), 1):
        parts = ndimage.label(ranks[place] == rank, np.ones((3, 3)))[0]
        areas = np.bincount(parts.ravel())[1:]
        scattered[present[rank - 1].item()] = (areas * 10 >= areas.max()).sum() > 1
    return scattered


def values_are_classes(sample: Sequence[Path], background: int) -> bool:
    """Tell from a `sample` of the maps, or stop.

    An object is one shape, unless something hides its middle, and a map's objects are numbered in
    a row or at random. A class covers any number of shapes, and has its value in every map.
    """
    maps = {path: _is_scattered(object_ids(path, background)) for path in sample}
    maps = {path: found for path, found in maps.items() if found}
    values = {value for found in maps.values() for value in found}
    is_binary = all(len(found) == 1 for found in maps.values()) and values <= {1, 255}
    if len(values) < 2 or is_binary:
        return False
    count = sum(map(len, maps.values()))
    scattered = [path for path, found in maps.items() for each in found.values() if each]
    if len(scattered) >= 0.4 * count and len(set(scattered)) >= _FEWEST_MAPS:
        return True

    def is_mostly_scattered(value: int) -> bool:
        own = [found[value] for found in maps.values() if value in found]
        return sum(own) >= max(_FEWEST_MAPS, len(own) / 2)

    by_size = sorted(maps, key=lambda path: len(maps[path]))
    gaps = [a for a, b in pairwise(by_size) if not maps[a].keys() <= maps[b].keys()]
    recur = len(values) <= _MOST_CLASSES and count >= 2 * len(values)
    if len(scattered) >= 0.2 * count or any(map(is_mostly_scattered, values)):
        doubt = f"one value of {scattered[0]} covers several separate shapes"
    elif recur and len(gaps) * 5 >= min(len(maps), 2 * len(values)):
        doubt = f"the same few values recur, and {gaps[0]} has some without the others"
    else:
        return False
    raise UserError(
        f"The masks' values could be classes or objects: {doubt}. Set data.mask_values=classes if "
        "these are semantic masks, or add a class list. If each value is one object, set "
        "data.mask_values=objects."
    )
