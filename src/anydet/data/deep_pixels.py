"""Images with more than 8 bits a channel: reading their values, and bringing those to 0 to 255."""

import numpy as np
from PIL import Image, TiffImagePlugin
from PIL.ExifTags import Base as Tag

PixelRange = tuple[float, float]  # the values that become 0 and 255
_NO_DATA = -9999  # the usual mark in maps; others are NaN, or the largest floats


class _DeepTiff(TiffImagePlugin.TiffImageFile):
    """The header of a TIFF that Pillow has no mode for, such as one with colours as floats."""

    format = "DEEP_TIFF"

    def _setup(self) -> None:
        tags = self.tag_v2
        if min(tags[Tag.BitsPerSample]) <= 8 or tags.get(Tag.SamplesPerPixel, 1) not in (1, 3, 4):
            raise SyntaxError("not a grey or colour image of more than 8 bits")
        self._mode, self._size = "RGB", (tags[Tag.ImageWidth], tags[Tag.ImageLength])
        if tags.get(Tag.Orientation) in (5, 6, 7, 8):  # Pillow gives a TIFF's upright size
            self._size = self._size[::-1]


Image.register_open(
    _DeepTiff.format, _DeepTiff, lambda start: start[:4] in TiffImagePlugin.PREFIXES
)


def _is_deep_colour(image: Image.Image) -> bool:
    """Whether Pillow would keep only the top 8 bits of each channel."""
    tiles = getattr(image, "tile", None)  # empty once an image is loaded
    if image.mode not in ("RGB", "RGBA") or not tiles:
        return False
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return min(image.tag_v2[Tag.BitsPerSample]) > 8
    return image.format == "PNG" and ";16" in tiles[0].args


def _decoded(image: Image.Image) -> np.ndarray:
    import imagecodecs

    (file := image.fp).seek(0)  # type: ignore[attr-defined]
    try:
        if not isinstance(image, TiffImagePlugin.TiffImageFile):
            return imagecodecs.png_decode(file.read())
        values = imagecodecs.tiff_decode(file.read())
    except RuntimeError as error:
        raise ValueError(error) from error
    if values.ndim == 3 and image.tag_v2.get(Tag.PlanarConfiguration) == 2:
        values = values.transpose(1, 2, 0)
    # Pillow turns a TIFF upright as it loads it. Its eight orientations are these three steps.
    turn = image.tag_v2.get(Tag.Orientation, 1)
    values = values.swapaxes(0, 1) if turn in (5, 6, 7, 8) else values
    values = values[::-1] if turn in (3, 4, 7, 8) else values
    return values[:, ::-1] if turn in (2, 3, 6, 7) else values


def deep_values(image: Image.Image, colour: bool = True) -> np.ndarray | None:
    """The values [h, w] or [h, w, channels] of a newly opened image, or None for one of 8 bits.

    Without `colour`, 16-bit colour is left to Pillow.
    """
    if image.mode.startswith("I") or image.mode == "F":
        return np.asarray(image)
    if isinstance(image, _DeepTiff) or (colour and _is_deep_colour(image)):
        return _decoded(image)
    return None


def _without_alpha(values: np.ndarray) -> np.ndarray:
    if values.ndim == 2:
        return values
    return values[..., :3] if values.shape[2] >= 3 else values[..., 0]


def value_range(values: np.ndarray) -> PixelRange | None:
    """The range of an image's values, without the outer thousandths, which may be faulty pixels."""
    values = _without_alpha(values)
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
    """A grey or RGB image. Without a range, each image is scaled by the bits that it uses."""
    values = _without_alpha(values)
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
