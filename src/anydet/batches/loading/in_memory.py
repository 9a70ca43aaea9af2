"""Keeping a training split's decoded images and drawn masks in memory, where they fit.

What is kept is exactly what would be made again, so no batch depends on it.
"""

import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import psutil

from anydet.batches.loading.image_cache import ImageSource, is_read_in_parts
from anydet.batches.transforms.fields import Field
from anydet.batches.transforms.placement import largest_size
from anydet.datasets.index import Index
from anydet.datasets.settings import AugmentSettings
from anydet.storage.shared_arrays import SharedArrays
from anydet_runtime.predict.fitting import size_for_classifier
from anydet_runtime.preprocessing import Preprocessing


def room_to_keep(ranks_on_node: int) -> int:
    """One rank's share, in bytes, of a quarter of the free memory and temporary disk."""
    with suppress(OSError):  # a machine without a temporary folder
        disk = shutil.disk_usage(tempfile.gettempdir()).free
        return min(psutil.virtual_memory().available, disk) // 4 // ranks_on_node
    return 0


def kept_shapes(index: Index, rules: Preprocessing, augment: AugmentSettings) -> np.ndarray:
    """[N, 3] the shape of each image as training takes it; zeros for one that is on disk."""
    if rules.tile:
        sizes = index.sizes * np.array(
            [[not is_read_in_parts(index, n)] for n in range(len(index))]
        )
    else:
        distinct, which = np.unique(index.sizes, axis=0, return_inverse=True)
        shrunk = []
        for height, width in distinct.tolist():
            own = height, width
            if index.has_boxes:
                shrunk.append(min(own, largest_size(own, rules, augment)))
            else:
                shrunk.append(min(own, size_for_classifier(own, rules)))
        sizes = np.array(shrunk)[which.ravel()]
    return np.column_stack((sizes, np.full(len(index), 3))).astype(np.int64)


def source_in_memory(
    index: Index, rules: Preprocessing, augment: AugmentSettings, fields: Sequence[Field], room: int
) -> ImageSource:
    """A source that keeps all the images if they fit in `room` bytes, and then each whole field."""
    wanted = {"images": kept_shapes(index, rules, augment)}
    wanted |= {each.name: shapes for each in fields if (shapes := each.kept_shapes()) is not None}
    kept = {}
    with suppress(OSError):  # another program has taken the room, which only costs time
        for name, shapes in wanted.items():
            room -= int(shapes.prod(1).sum())
            if room >= 0:
                kept[name] = SharedArrays(shapes)
    return ImageSource(index, kept.pop("images", None), kept)
