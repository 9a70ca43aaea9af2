"""Images with more than 8 bits a channel: bringing their values to 0 to 255."""

import numpy as np
from PIL import Image

PixelRange = tuple[float, float]  # the values that become 0 and 255
_NO_DATA = -9999  # the usual mark in maps; others are NaN, or the largest floats


def value_range(values: np.ndarray) -> PixelRange | None:
    """The range of an image's values, without the outer thousandths, which may be faulty pixels."""
    values = values[(np.abs(values, dtype=np.float64) < 1e30) & (values != _NO_DATA)]
    if not values.size:
        return None
    low, high = np.percentile(values.astype(np.float64), (0.1, 99.9), method="nearest")
    return (float(low), float(high)) if low < high else (float(values.min()), float(values.max()))


def _range_of_its_bits(values: np.ndarray) -> PixelRange:
    """The range of the fewest bits that hold an image. 10- and 12-bit cameras fill few of 16."""
    peak = float(np.nan_to_num(values).max())
    if values.dtype.kind == "f" and peak <= 1:
        return 0, 1
    return 0, next((top for top in (255, 1023, 4095, 16383, 65535) if peak <= top), peak)


def as_8_bits(values: np.ndarray, pixel_range: PixelRange | None) -> Image.Image:
    """[h, w] or [h, w, 3] as an image. Without a range, each is scaled by the bits that it uses."""
    if values.dtype == np.uint8:
        return Image.fromarray(values)
    low, high = pixel_range or _range_of_its_bits(values)
    with np.errstate(over="ignore"):
        within = np.nan_to_num(values.astype(np.float32), nan=low).clip(low, high)
    return Image.fromarray(((within - low) * (255 / (high - low))).round().astype(np.uint8))


def shared_range(ranges: np.ndarray) -> PixelRange | None:
    """The range that holds those of all images, `ranges` [N, 2]. An 8-bit image has NaN there."""
    ranges = ranges[np.isfinite(ranges[:, 0])]
    if not len(ranges):
        return None
    low, high = float(ranges[:, 0].min()), float(ranges[:, 1].max())
    return low, high if high > low else low + 1
