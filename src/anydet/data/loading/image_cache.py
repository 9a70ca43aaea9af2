"""Where batches get their images: the dataset's files, or resized copies in the cache."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from anydet.data.images import read_image
from anydet.data.index import Index
from anydet.data.transforms.canvases import Size
from anydet.storage.cache import cache_root, short_hash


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


class CachedImages(ImageSource):
    """Copies are raw pixels, named by the content of their file, so none can go stale."""

    def _copy(self, row: int, size: Size) -> Image.Image:
        digest = f"{int(self.index.digests[row]) % 2**64:016x}"
        name = f"{digest}-{size[0]}x{size[1]}-{int(self.index.upright[row])}.npy"
        if np.isfinite(self.index.value_ranges[row, 0]):
            name = f"{short_hash(self.index.pixel_range)}-{name}"
        path = Path(cache_root(), "images", digest[:2], name)
        with suppress(OSError, ValueError, EOFError):
            return Image.fromarray(np.load(path))
        image = read_image(self.index, row).resize(size[::-1], Image.Resampling.BILINEAR)
        partial = path.with_name(f"{os.getpid()}-{name}")
        with suppress(OSError):  # a full disk only costs time
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                np.save(partial, np.asarray(image))
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)
        return image

    def for_training(self, row: int, size: Size, largest: Size) -> Image.Image:
        return self._copy(row, min(largest, self.index.size(row)))

    def for_evaluation(self, row: int, size: Size) -> Image.Image:
        return self._copy(row, min(size, self.index.size(row)))
