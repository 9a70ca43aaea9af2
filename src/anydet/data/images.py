"""Decoding and resizing images. They stay uint8 until they reach the device."""

import struct

import numpy as np
import torch
from PIL import ExifTags, Image, UnidentifiedImageError
from torch import Tensor
from torch.nn import functional

from anydet.data.index import Index
from anydet.data.limits import MAX_PIXELS, check_pixels
from anydet.errors import UserError, first_line

NOT_FOUND = "not found"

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

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def why_unreadable(error: BaseException) -> str:
    """A decoder's error, in a few words."""
    if isinstance(error, FileNotFoundError):
        return NOT_FOUND
    return "not an image" if isinstance(error, UnidentifiedImageError) else first_line(error)


def orientation(image: Image.Image) -> int:
    """The EXIF orientation, from 1 to 8. From 5 on, it swaps width and height."""
    value = image.getexif().get(ExifTags.Base.Orientation)
    return value if value in _TURNS else 1


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow would clip these at 255. 10- and 12-bit cameras fill few of the 16 bits.
        values = np.nan_to_num(np.asarray(image, np.float32)).clip(min=0)
        peak = float(values.max())
        full = next((top for top in (255, 1023, 4095, 16383, 65535) if peak <= top), peak)
        full = 1 if image.mode == "F" and peak <= 1 else full
        image = Image.fromarray((values * (255 / full)).round().astype(np.uint8))
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def decode(
    image: Image.Image, at_least: tuple[int, int] | None = None, upright: bool = True
) -> Image.Image:
    """Return it in RGB. A JPEG may come at 1/2, 1/4 or 1/8 scale, down to `at_least`."""
    check_pixels(image.height, image.width)
    turn = orientation(image) if upright else 1
    box = None
    if at_least and (draft := image.draft(None, at_least if turn >= 5 else at_least[::-1])):
        box = draft[1]
    image.load()
    image = _as_rgb(image)
    if box and box[2:] != image.size:  # a reduced decode rounds its size up; labels do not
        image = image.resize(image.size, Image.Resampling.BILINEAR, box)
    return image if turn == 1 else image.transpose(_TURNS[turn])


def as_pixels(image: Image.Image) -> Tensor:
    """RGB -> uint8 [3, h, w], channels-last."""
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)


def read_image(index: Index, row: int, at_least: tuple[int, int] | None = None) -> Image.Image:
    """An index's image in RGB. `at_least` is as for `decode`."""
    try:
        with index.open_image(index, row) as image:
            return decode(image, at_least, bool(index.upright[row]))
    except DECODE_ERRORS as error:
        raise UserError(
            f"{index.file(row)} cannot be read: {why_unreadable(error)}. Restore or remove it."
        ) from error


def resize(pixels: Tensor, size: tuple[int, int]) -> Tensor:
    """uint8 [3, h, w] -> [3, *size], with antialiasing."""
    if pixels.shape[1:] == size:
        return pixels
    # With exactly these strides the result is channels-last too, which spares a transposition.
    batch = pixels.permute(1, 2, 0).contiguous()[None].permute(0, 3, 1, 2)
    return functional.interpolate(batch, size, mode="bilinear", antialias=True)[0]
