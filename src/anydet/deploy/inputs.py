"""From whatever a caller has for an image to a batch."""

import io
import os
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image

from anydet.data.batches import blank_canvases, paste
from anydet.data.canvases import Size, canvas_for
from anydet.data.fitting import fit_for_detector, fit_square
from anydet.data.images import DECODE_ERRORS, decode, why_unreadable
from anydet.deploy.description import Description
from anydet.errors import UserError
from anydet.structures import Batch, ClassificationBatch, DetectionBatch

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


def canvas_of(image: Image.Image, description: Description) -> Size:
    if description.task == "classes":
        return description.data.image_size, description.data.image_size
    return canvas_for((image.height, image.width), description.data.preprocessing)


def make_batch(images: Sequence[Image.Image], description: Description) -> Batch:
    """The images must share their `canvas_of`."""
    rules, rows = description.data.preprocessing, torch.arange(len(images))
    canvases = blank_canvases(len(images), canvas_of(images[0], description))
    sizes = torch.zeros(len(images), 2, dtype=torch.int64)
    for n, image in enumerate(images):
        if description.task == "classes":
            canvases[n] = fit_square(image, rules)
        else:
            pixels = fit_for_detector(image, (image.height, image.width), rules)
            paste(canvases[n], pixels)
            sizes[n] = torch.tensor(pixels.shape[1:])
    if description.task == "classes":
        return ClassificationBatch(canvases, rows)
    return DetectionBatch(canvases, sizes, rows)
