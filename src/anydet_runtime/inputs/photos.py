"""Decoding an image file to upright RGB."""

import struct
from typing import IO

from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError
from PIL.TiffImagePlugin import TiffImageFile

from ..errors import first_line
from .bands import Bands, chosen_values, stored_values
from .deep_pixels import PixelRange, as_8_bits
from .limits import MAX_PIXELS, check_pixels

NOT_FOUND = "not found"
_UPRIGHT = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_HEIF_BRANDS = b"heic heix heim heis hevc hevx hevm hevs mif1 msf1".split()


def _open_heif(file: IO[bytes], name: str | bytes) -> ImageFile.ImageFile:
    """pillow-heif's wheel holds GPL code, so it loads only for such a file, and can be left out."""
    try:
        from pillow_heif import HeifImageFile
    except ImportError as error:
        raise ValueError("a HEIC file needs `pip install pillow-heif`") from error
    return HeifImageFile(file, name)


Image.register_open("HEIF", _open_heif, lambda x: x[4:8] == b"ftyp" and x[8:12] in _HEIF_BRANDS)

if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

# What Pillow's decoders raise for a damaged file.
DECODE_ERRORS = (
    OSError,
    ValueError,
    SyntaxError,
    EOFError,
    struct.error,
    Image.DecompressionBombError,
)


def why_unreadable(error: BaseException) -> str:
    """A decoder's error, in a few words."""
    if isinstance(error, FileNotFoundError):
        return NOT_FOUND
    return "not an image" if isinstance(error, UnidentifiedImageError) else first_line(error)


def orientation(image: Image.Image) -> int:
    """The EXIF orientation, from 1 to 8. From 5 on, it swaps width and height."""
    if isinstance(image, TiffImageFile):  # Pillow turns a TIFF upright by itself
        return 1
    value = image.getexif().get(ExifTags.Base.Orientation, 1)
    return int(value) if value in range(1, 9) else 1


def _turned(image: Image.Image, turn: int) -> Image.Image:
    turned = image.transpose(_UPRIGHT[turn])
    turned.info = {}  # or its EXIF data would have it turned again
    return turned


def has_further_pages(image: Image.Image) -> bool:
    """Whether a file has several pages or frames. A phone's JPEG holds previews, which are none."""
    return image.format != "MPO" and getattr(image, "is_animated", False)


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def decode(
    image: Image.Image,
    at_least: tuple[int, int] | None = None,
    upright: bool = True,
    pixel_range: PixelRange | None = None,
    bands: Bands | None = None,
) -> Image.Image:
    """An opened image in RGB. A JPEG may come at 1/2, 1/4 or 1/8 scale, down to `at_least`.

    `pixel_range` applies to an image of more than 8 bits, and `bands` to any that is not an
    ordinary picture. So decoding the result again changes nothing.
    """
    check_pixels(image.height, image.width)
    values = stored_values(image, bands, pixel_range is not None)  # first: EXIF can load a PNG
    turn, box = orientation(image) if upright else 1, None
    if values is not None:
        image = as_8_bits(chosen_values(values, bands), pixel_range)
    if at_least and (draft := image.draft(None, at_least if turn >= 5 else at_least[::-1])):
        box = draft[1]
    image.load()
    image = _as_rgb(image)
    if box and box[2:] != image.size:  # a reduced decode rounds its size up; labels do not
        image = image.resize(image.size, Image.Resampling.BILINEAR, box)
    return image if turn == 1 else _turned(image, turn)
