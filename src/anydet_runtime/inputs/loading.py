"""From whatever a caller has for an image to an upright RGB image."""

import io
import os

import numpy as np
from PIL import Image

from ..errors import UserError
from .bands import Bands, chosen_values
from .deep_pixels import PixelRange, as_8_bits
from .pages import has_several_pages
from .photos import DECODE_ERRORS, decode, why_unreadable

ImageInput = str | os.PathLike[str] | bytes | Image.Image | np.ndarray


def _from_array(
    array: np.ndarray, pixel_range: PixelRange | None, bands: Bands | None
) -> Image.Image:
    if bands and array.ndim == 3 and array.shape[2] not in (1, 3):
        array = chosen_values(array, bands)
    shape_fits = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3, 4))
    scaled = pixel_range and array.dtype in (np.uint16, np.int16, np.float32, np.float64)
    if not shape_fits or not array.size or not (scaled or array.dtype in (np.uint8, np.uint16)):
        raise UserError(
            f"An array of {array.dtype} and shape {array.shape} is not an image. Give uint8 "
            "[height, width, 3] in RGB order, or [height, width] for grey."
        )
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if scaled:
        return as_8_bits(chosen_values(np.atleast_3d(array), None), pixel_range)
    wide_colour = array.ndim == 3 and array.dtype == np.uint16  # Pillow has no mode for it
    return Image.fromarray((array >> 8).astype(np.uint8) if wide_colour else array)


def load_image(
    source: ImageInput,
    pixel_range: PixelRange | None = None,
    bands: Bands | None = None,
    at_least: tuple[int, int] | None = None,
) -> Image.Image:
    """An image upright and in RGB. `pixel_range` and `bands` are those of the model's training.

    A JPEG file may come at a reduced size, down to `at_least`.
    """
    if not isinstance(source, str | os.PathLike | bytes | Image.Image | np.ndarray):
        raise TypeError(f"expected a path, bytes, a PIL image or an array, not {type(source)}")
    try:
        if isinstance(source, np.ndarray):
            source = _from_array(source, pixel_range, bands)
        if isinstance(source, Image.Image):
            return decode(source, pixel_range=pixel_range, bands=bands)
        with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source) as image:
            if has_several_pages(image):
                raise ValueError(
                    "it has several pages or frames. Give each as a PIL image, from "
                    "PIL.ImageSequence.Iterator, or use anydet predict"
                )
            return decode(image, at_least, pixel_range=pixel_range, bands=bands)
    except DECODE_ERRORS as error:
        name = source if isinstance(source, str | os.PathLike) else "The image"
        raise UserError(f"{name} cannot be read: {why_unreadable(error)}.") from error
