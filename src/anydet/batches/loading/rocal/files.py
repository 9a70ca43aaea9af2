"""A JPEG file for each image, of a kind and size that rocAL decodes correctly.

Most are the dataset's own files. The others are copies, made once, in the cache.
"""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from anydet.console.meter import Meter, side_console
from anydet.datasets.images import read_image
from anydet.datasets.index import Index
from anydet.storage.atomic import replacing
from anydet.storage.cache import CacheUnusable, cache_entry
from anydet_runtime.inputs.photos import DECODE_ERRORS, orientation
from anydet_runtime.preprocessing import scaled
from anydet_runtime.structures import Size

# What rocJPEG, the GPU's decoder, takes on every card: sides, and each channel's sampling factors.
GPU_SHORTEST, GPU_LONGEST = 64, 4096
_GPU_SAMPLINGS = [[(1, 1)], *([(x, y), (1, 1), (1, 1)] for x in (1, 2) for y in (1, 2))]


@dataclass(frozen=True)
class JpegFiles:
    """The files of N images, which rocAL will fit into a square of `side`."""

    index: Index
    side: int
    for_gpu: bool
    folder: Path
    copied: np.ndarray  # [N] bool
    sizes: np.ndarray  # [N, 2] height and width of each file

    def path(self, row: int) -> Path:
        """The file that rocAL reads for an image."""
        return self.folder / f"{row}.jpg" if self.copied[row] else Path(self.index.file(row))


def _file_size(size: Size, side: int, for_gpu: bool) -> Size:
    """`size`, unless rocAL needs another. Its buffers give each image the room of the largest."""
    shortest, longest = 1, max(2 * side, 1024)
    if for_gpu:
        shortest, longest = GPU_SHORTEST, min(longest, GPU_LONGEST)
    if max(size) > longest:
        size = scaled(size, side / max(size))
    if min(size) < shortest:
        size = scaled(size, shortest / min(size))
    # Only a sliver loses its proportions here. It must keep a row of pixels when it is resized.
    shortest = max(shortest, math.ceil(min(max(size), longest) / side))
    height, width = (min(max(length, shortest), longest) for length in size)
    return height, width


def _suits_gpu(image: JpegImageFile) -> bool:
    sampling = [(x, y) for _, x, y, _ in image.layer]
    stored_as_rgb = image.mode == "RGB" and image.info.get("adobe_transform") == 0
    return sampling in _GPU_SAMPLINGS and not image.info.get("progressive") and not stored_as_rgb


def _is_usable(index: Index, row: int, size: Size, for_gpu: bool) -> bool:
    """rocAL ignores EXIF, and puts another image in the place of one that it cannot decode."""
    with suppress(*DECODE_ERRORS), Image.open(index.file(row)) as image:
        return (
            isinstance(image, JpegImageFile)
            and image.mode in ("RGB", "L")
            and (image.height, image.width) == size
            and (orientation(image) == 1 or not index.upright[row])
            and (not for_gpu or _suits_gpu(image))
        )
    return False


def _copy_unusable(index: Index, sizes: list[Size], for_gpu: bool, folder: Path) -> np.ndarray:
    """Return [N] bool: which images were copied. An interrupted pass goes on where it stopped."""

    def copy_if_needed(row: int) -> bool:
        size, path = sizes[row], folder / f"{row}.jpg"
        if _is_usable(index, row, size, for_gpu):
            return False
        if not path.exists():
            image = read_image(index, row, size).resize(size[::-1], Image.Resampling.BILINEAR)
            with replacing(path) as file:
                image.save(file, "JPEG", quality=98, subsampling=0)
        return True

    copied, pool = np.zeros(len(index), bool), ThreadPoolExecutor(min(16, os.cpu_count() or 1))
    try:
        with Meter(side_console(), "preparing images for rocAL", len(index)) as meter:
            for start in range(0, len(index), 256):
                rows = range(start, min(start + 256, len(index)))
                copied[rows] = list(pool.map(copy_if_needed, rows))
                meter.update(rows.stop)
    finally:
        pool.shutdown(cancel_futures=True)
    return copied


def jpeg_files(index: Index, side: int, on_gpu: bool) -> JpegFiles:
    """Check each image's file, and copy those that rocAL cannot take as they are."""
    for_gpu = on_gpu and side <= GPU_LONGEST
    sizes = [_file_size(index.size(row), side, for_gpu) for row in range(len(index))]
    arrays = index.files.values, index.digests, index.upright, np.array(sizes)
    # Synthetic images have no digests, and are drawn from their labels.
    labels = None if index.digests.all() else index.fingerprint()
    key = labels, index.pixel_range, index.bands, for_gpu
    with cache_entry("rocal", *(array.tobytes() for array in arrays), *key) as folder:
        record = folder / "copied.npy"
        try:
            if not record.exists():
                copied = _copy_unusable(index, sizes, for_gpu, folder)
                with replacing(record) as file:
                    np.save(file, copied)
        except OSError as error:
            raise CacheUnusable(
                f"Images for rocAL cannot be copied to {folder}: {error.strerror or error}. Set "
                "the environment variable ANYDET_CACHE to another folder, or use data.loader=torch."
            ) from error
        return JpegFiles(index, side, for_gpu, folder, np.load(record), np.array(sizes))
