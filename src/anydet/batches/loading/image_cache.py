"""Where batches get their images: the dataset's files, or resized copies on disk."""

import math
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from anydet.datasets.images import as_pixels, read_image, resize
from anydet.datasets.index import Index
from anydet.storage.cache import cache_root, short_hash
from anydet.storage.shared_arrays import SharedArrays
from anydet_runtime.structures import Size

_SPARE_BYTES = 2 * 10**9  # copies leave this much of the disk, for the run's checkpoints
_LARGE_PIXELS = 10**6  # a smaller image decodes in a few milliseconds


@dataclass(frozen=True)
class ImageSource:
    """A split's images, decoded from the dataset's own files.

    Attributes:
        kept_images: by row, what `for_training` has returned
        kept_fields: by a field's name and then by object, the value of that whole object
    """

    index: Index
    kept_images: SharedArrays | None = None
    kept_fields: Mapping[str, SharedArrays] = field(default_factory=dict)

    def for_training(self, row: int, largest: Size) -> np.ndarray:
        """uint8 [h, w, 3], shrunk to `largest`: the most that any batch will ask of this image."""
        decode = partial(_decoded, self.index, row, largest)
        return self.kept_images.get(row, decode) if self.kept_images else decode()

    def for_tiles(self, row: int, largest: Size) -> np.ndarray:
        """The same. A large image is mapped from a copy, so that only a tile's part is read."""
        if is_read_in_parts(self.index, row):
            return _copy(self.index, row, min(largest, self.index.size(row)))
        return self.for_training(row, self.index.size(row))

    def for_evaluation(self, row: int, size: Size) -> Image.Image:
        """An image whose resizing to `size` gives exactly what that of the file does."""
        return read_image(self.index, row)


class CachedImages(ImageSource):
    """Every image comes from its resized copy."""

    def for_training(self, row: int, largest: Size) -> np.ndarray:
        return _copy(self.index, row, largest)

    def for_evaluation(self, row: int, size: Size) -> Image.Image:
        return Image.fromarray(_copy(self.index, row, size))


def is_read_in_parts(index: Index, row: int) -> bool:
    """Whether the tiles of an image are cut from a copy on disk."""
    return math.prod(index.size(row)) > _LARGE_PIXELS and bool(index.digests[row])


def _decoded(index: Index, row: int, largest: Size) -> np.ndarray:
    image = read_image(index, row, largest)
    if (image.height, image.width) <= largest:
        return np.asarray(image)
    return resize(as_pixels(image), largest).permute(1, 2, 0).numpy()


def _copy(index: Index, row: int, largest: Size) -> np.ndarray:
    """uint8 [h, w, 3], mapped from the cache. Copies are named by content, so none goes stale."""
    digest = f"{int(index.digests[row]) % 2**64:016x}"
    reading = short_hash(bool(index.upright[row]), index.pixel_range, index.bands)
    name = f"{digest}-{largest[0]}x{largest[1]}-{reading}.npy"
    path = Path(cache_root(), "images", digest[:2], name)
    with suppress(OSError, ValueError, EOFError):
        return np.load(path, mmap_mode="r")
    image = read_image(index, row)
    size = min(largest, (image.height, image.width))
    pixels = np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR))
    unfinished = path.with_name(f"{os.getpid()}-{name}")
    with suppress(OSError):  # a full disk only costs time
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if shutil.disk_usage(path.parent).free > pixels.nbytes + _SPARE_BYTES:
                np.save(unfinished, pixels)
                unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)
    return pixels
