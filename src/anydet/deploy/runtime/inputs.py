"""From whatever a caller has for an image to an upright RGB image."""

import io
import os

import numpy as np
from PIL import Image

from anydet.data.images import DECODE_ERRORS, decode, why_unreadable
from anydet.errors import UserError

ImageInput = str | os.PathLike[str] | bytes | Image.Image | np.ndarray


def _from_array(array: np.ndarray) -> Image.Image:
    shape_fits = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3, 4))
    if not shape_fits or not array.size or array.dtype not in (np.uint8, np.uint16):
        raise UserError(
            f"An array of {array.dtype} and shape {array.shape} is not an image. Give uint8 "
            "[height, width, 3] in RGB order, or [height, width] for grey."
        )
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    wide_colour = array.ndim == 3 and array.dtype == np.uint16  # Pillow has no mode for it
    return Image.fromarray((array >> 8).astype(np.uint8) if wide_colour else array)


def load_image(source: ImageInput) -> Image.Image:
    """Return it upright and in RGB."""
    if isinstance(source, np.ndarray):
        source = _from_array(source)
    if not isinstance(source, str | os.PathLike | bytes | Image.Image):
        raise TypeError(f"expected a path, bytes, a PIL image or an array, not {type(source)}")
    try:
        if isinstance(source, Image.Image):
            return decode(source)
        with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source) as image:
            return decode(image)
    except DECODE_ERRORS as error:
        name = source if isinstance(source, str | os.PathLike) else "The image"
        raise UserError(f"{name} cannot be read: {why_unreadable(error)}.") from error
