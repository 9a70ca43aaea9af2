"""An image's bands as they are stored, and the choice of those that a model sees.

Pillow reads at most three colours and an alpha, of 8 bits. Satellites and microscopes write more.
"""

import io
import logging
import mmap
from contextlib import nullcontext

import numpy as np
from PIL import Image, TiffImagePlugin
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import TiffImageFile

from .limits import MAX_PIXELS

Bands = tuple[int, ...]  # counted from 1: red, green and blue, or one for grey

_OPAQUE = 250


class _RawTiff(TiffImageFile):
    """The header of a TIFF that Pillow has no mode for, such as one with five bands, or floats."""

    def _setup(self) -> None:
        tags = self.tag_v2
        if min(tags[Tag.BitsPerSample]) < 8:
            raise SyntaxError("its bands have fewer than 8 bits")
        self._mode, self._size = "RGB", (tags[Tag.ImageWidth], tags[Tag.ImageLength])
        if tags.get(Tag.Orientation) in (5, 6, 7, 8):  # Pillow gives a TIFF's upright size
            self._size = self._size[::-1]


Image.register_open("RAW_TIFF", _RawTiff, lambda start: start[:4] in TiffImagePlugin.PREFIXES)
# Pillow logs this for each file of many bands, before it leaves the file to the class above.
TiffImagePlugin.logger.addFilter(
    lambda record: record.levelno < logging.ERROR or "samples per pixel" not in record.msg
)


def _pillow_loses_values(image: Image.Image, deep_colour: bool) -> bool:
    """Whether Pillow would drop bands, or with `deep_colour` keep only their top 8 bits."""
    if isinstance(image, _RawTiff):
        return True
    if not (tiles := getattr(image, "tile", None)):  # it is empty once an image is loaded
        return False
    is_colour = image.mode in ("RGB", "RGBA")
    if not isinstance(image, TiffImageFile):
        return deep_colour and is_colour and image.format == "PNG" and ";16" in tiles[0].args
    tags = image.tag_v2
    if is_colour and min(tags[Tag.BitsPerSample]) > 8:
        return deep_colour
    colours = {1: 1, 2: 3}.get(tags.get(Tag.PhotometricInterpretation, 1))  # grey, or RGB
    return colours is not None and tags.get(Tag.SamplesPerPixel, 1) > colours


def _tiff_values(image: TiffImageFile) -> np.ndarray:
    """The current page, upright."""
    import imagecodecs

    tags, file = image.tag_v2, image.fp
    if image.height * image.width * (count := tags.get(Tag.SamplesPerPixel, 1)) > 4 * MAX_PIXELS:
        raise ValueError(f"its {count} bands are past the limit of {4 * MAX_PIXELS:,} values")
    assert file
    file.seek(0)
    is_on_disk = isinstance(file, io.BufferedReader)  # mapped, a stack is not read for each page
    with (
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        if is_on_disk
        else nullcontext(file.read())
    ) as data:
        values = imagecodecs.tiff_decode(data, index=image.tell())
    if values.ndim == 3 and tags.get(Tag.PlanarConfiguration) == 2:
        values = values.transpose(1, 2, 0)
    # Pillow turns a TIFF upright as it loads it. Its eight orientations are these three steps.
    turn = tags.get(Tag.Orientation, 1)
    values = values.swapaxes(0, 1) if turn in (5, 6, 7, 8) else values
    values = values[::-1] if turn in (3, 4, 7, 8) else values
    return values[:, ::-1] if turn in (2, 3, 6, 7) else values


def _decoded(image: Image.Image) -> np.ndarray:
    try:
        import imagecodecs

        if isinstance(image, TiffImageFile):
            return _tiff_values(image)
        (file := image.fp).seek(0)  # type: ignore[attr-defined]
        return imagecodecs.png_decode(file.read())
    except ImportError as error:
        raise ValueError("its bands need `pip install imagecodecs`") from error
    except (RuntimeError, IndexError) as error:
        raise ValueError(error) from error


def _is_transparency(alpha: np.ndarray, in_tiff: bool) -> bool:
    """Transparency is mostly all or nothing. Infrared and depth are often tagged as alpha too."""
    opaque, clear = np.count_nonzero(alpha >= _OPAQUE), np.count_nonzero(alpha == 0)
    if in_tiff:  # the margin of a map is 0 in every band
        return bool(2 * opaque > alpha.size - clear)
    return bool(2 * (opaque + clear) > alpha.size)


def stored_values(
    image: Image.Image, bands: Bands | None, deep_colour: bool = True
) -> np.ndarray | None:
    """All values [h, w, bands] of a newly opened image; None for an ordinary picture of 8 bits.

    With `bands`, no TIFF is ordinary. Without `deep_colour`, 16-bit colour is left to Pillow.
    """
    is_tiff, has_alpha = isinstance(image, TiffImageFile), image.mode in ("RGBA", "LA")
    chosen = bool(bands) and is_tiff
    if _pillow_loses_values(image, deep_colour or bool(bands)):
        values = _decoded(image)
    elif has_alpha or image.mode.startswith("I") or image.mode == "F":
        values = np.asarray(image)
    elif chosen:
        values = np.asarray(image.convert("L" if image.mode in ("1", "L") else "RGB"))
    else:
        return None
    may_be_picture = has_alpha and values.dtype == np.uint8 and not chosen
    if may_be_picture and _is_transparency(values[..., len(image.mode) - 1], is_tiff):
        return None
    return np.atleast_3d(values)


def default_bands(count: int) -> Bands:
    """The bands that are read of an image with `count` of them, unless `data.bands` is set."""
    return (1, 2, 3) if count >= 3 else (1,)


def chosen_values(values: np.ndarray, bands: Bands | None) -> np.ndarray:
    """[h, w, bands] -> [h, w, 3], or [h, w] for grey."""
    count = values.shape[2]
    if bands and max(bands) > count:
        raise ValueError(f"data.bands={list(bands)} needs {max(bands)} bands, and it has {count}")
    places = [band - 1 for band in bands or default_bands(count)]
    return values[..., places if len(places) > 1 else places[0]]
