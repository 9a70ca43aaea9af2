"""Where batches get their images: the dataset's files, or resized copies in the cache."""

import math
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from anydet.data.images import read_image
from anydet.data.index import Index
from anydet.data.transforms.canvases import Size
from anydet.storage.cache import cache_root, short_hash

_SPARE_BYTES = 2 * 10**9  # copies leave this much of the disk, for the run's checkpoints
_LARGE_PIXELS = 10**6  # a smaller image decodes in a few milliseconds


@dataclass(frozen=True)
class ImageSource:
    """A split's images, decoded from the dataset's own files."""

    index: Index

    def for_training(self, row: int, size: Size, largest: Size) -> Image.Image:
        """At `size` or more. `largest` is the most that any batch will ask of this image."""
        return read_image(self.index, row, size)

    def for_evaluation(self, row: int, size: Size) -> Image.Image:
        """An image whose resizing to `size` gives exactly what that of the file does."""
        return read_image(self.index, row)

    def window(self, row: int, shares: Sequence[float], size: Size, largest: Size) -> Image.Image:
        """The part (x1, y1, x2, y2) of an image, in `shares` of its sides, resized to `size`.

        A large image is decoded once, into the cache, and only that part of it is then read.
        """
        own = self.index.size(row)
        if math.prod(own) > _LARGE_PIXELS and self.index.digests[row]:
            pixels = _copy(self.index, row, min(largest, own))
        else:
            pixels = np.asarray(read_image(self.index, row))
        sides = np.tile(pixels.shape[1::-1], 2)
        box = np.multiply(shares, sides).clip(0, sides)
        (left, top), (right, bottom) = box[:2].astype(int), np.ceil(box[2:]).astype(int)
        inside = tuple(box - (left, top, left, top))
        part = Image.fromarray(pixels[top:bottom, left:right])
        return part.resize(size[::-1], Image.Resampling.BILINEAR, inside)


class CachedImages(ImageSource):
    """Every image comes from its resized copy."""

    def for_training(self, row: int, size: Size, largest: Size) -> Image.Image:
        return Image.fromarray(_copy(self.index, row, min(largest, self.index.size(row))))

    def for_evaluation(self, row: int, size: Size) -> Image.Image:
        return Image.fromarray(_copy(self.index, row, min(size, self.index.size(row))))


def _copy(index: Index, row: int, size: Size) -> np.ndarray:
    """uint8 [*size, 3], mapped from the cache. Copies are named by content, so none goes stale."""
    digest = f"{int(index.digests[row]) % 2**64:016x}"
    name = f"{digest}-{size[0]}x{size[1]}-{int(index.upright[row])}.npy"
    if np.isfinite(index.value_ranges[row, 0]):
        name = f"{short_hash(index.pixel_range)}-{name}"
    path = Path(cache_root(), "images", digest[:2], name)
    with suppress(OSError, ValueError, EOFError):
        return np.load(path, mmap_mode="r")
    pixels = np.asarray(read_image(index, row).resize(size[::-1], Image.Resampling.BILINEAR))
    partial = path.with_name(f"{os.getpid()}-{name}")
    with suppress(OSError):  # a full disk only costs time
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if shutil.disk_usage(path.parent).free > pixels.nbytes + _SPARE_BYTES:
                np.save(partial, pixels)
                partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    return pixels
