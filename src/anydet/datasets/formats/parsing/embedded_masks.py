"""The masks that label files carry inside them."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image

from anydet_runtime.inputs.limits import check_pixels
from anydet_runtime.inputs.photos import DECODE_ERRORS, why_unreadable
from anydet_runtime.outputs.run_lengths import encode_window


@contextmanager
def _opened(data: bytes) -> Iterator[Image.Image]:
    try:
        with Image.open(io.BytesIO(data)) as image:
            check_pixels(image.height, image.width)
            yield image
    except DECODE_ERRORS as error:
        raise ValueError(f"its mask cannot be read: {why_unreadable(error)}") from error


def png_mask(data: bytes) -> np.ndarray:
    """[height, width] bool: where a picture is opaque or, if all of it is, not black."""
    with _opened(data) as image:
        if image.has_transparency_data:
            alpha = np.asarray(image.convert("RGBA").getchannel("A"))
            if not alpha.all():
                return alpha > alpha.max() // 2
        return np.asarray(image.convert("L")) > 0


def mask_runs(data: bytes) -> tuple[np.ndarray, tuple[int, int]]:
    """The run lengths of where a picture is not black, and its size."""
    with _opened(data) as image:
        size, grey = (image.height, image.width), image.convert("L")
    box = grey.getbbox() or (0, 0, 1, 1)
    return encode_window(np.asarray(grey.crop(box)) > 0, box[1], box[0], size), size


def brush_mask(packed: list[int], height: int, width: int) -> np.ndarray:
    """[height, width] bool, from the `rle` of a Label Studio brush.

    That is a stream of bits. Its header gives the number of values (RGBA for each pixel), a value's
    width, and four widths that a length may have. Each block then says whether it repeats one
    value, which width its length has, its length less one, and its value or values.
    """
    check_pixels(height, width)
    bits, position = "".join(f"{byte:08b}" for byte in bytes(list(packed))), 0

    def take(count: int) -> int:
        nonlocal position
        position += count
        if position > len(bits):
            raise ValueError("its brush mask is cut off")
        return int(bits[position - count : position], 2)

    total, value_width = take(32), take(5) + 1
    length_widths = [take(4) + 1 for _ in range(4)]
    if total != height * width * 4 or value_width > 8:
        raise ValueError(f"its brush mask does not cover {width} x {height} pixels")
    alpha, done = np.zeros(height * width, np.uint8), 0
    while done < total:
        repeats = take(1)
        end = min(done + take(length_widths[take(2)]) + 1, total)
        if repeats:
            alpha[done // 4 : end // 4] = take(value_width)
        else:
            values = [take(value_width) for _ in range(done, end)]
            alpha[done // 4 : end // 4] = values[3 - done % 4 :: 4]
        done = end
    return (alpha > alpha.max(initial=0) // 2).reshape(height, width)  # strokes have soft edges
