"""From whatever a caller has for an image to an upright RGB image, and on to the model's input."""

import io
import math
import os
from typing import NamedTuple

import numpy as np
from PIL import Image

from anydet.base.errors import UserError
from anydet.datasets.bands import Bands, chosen_values
from anydet.datasets.canvases import Size
from anydet.datasets.deep_pixels import PixelRange, as_8_bits
from anydet.datasets.images import DECODE_ERRORS, decode, why_unreadable
from anydet.datasets.settings import DataSettings
from anydet.deploy.runtime.description import Description
from anydet.deploy.runtime.pages import has_several_pages
from anydet.tasks import Tensors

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


def load_image(source: ImageInput, data: DataSettings) -> Image.Image:
    """An image upright and in RGB, scaled as in the training that had the settings `data`."""
    pixel_range = None if data.pixel_range == "auto" else data.pixel_range
    if not isinstance(source, str | os.PathLike | bytes | Image.Image | np.ndarray):
        raise TypeError(f"expected a path, bytes, a PIL image or an array, not {type(source)}")
    try:
        if isinstance(source, np.ndarray):
            source = _from_array(source, pixel_range, data.bands)
        if isinstance(source, Image.Image):
            return decode(source, pixel_range=pixel_range, bands=data.bands)
        with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source) as image:
            if has_several_pages(image):
                raise ValueError(
                    "it has several pages or frames. Give each as a PIL image, from "
                    "PIL.ImageSequence.Iterator, or use anydet predict"
                )
            return decode(image, pixel_range=pixel_range, bands=data.bands)
    except DECODE_ERRORS as error:
        name = source if isinstance(source, str | os.PathLike) else "The image"
        raise UserError(f"{name} cannot be read: {why_unreadable(error)}.") from error


class Fitted(NamedTuple):
    """An image at the model's size, which takes a small part of a photo's memory."""

    size: Size  # of the whole upright image
    inputs: Tensors  # a batch of one, as `Task.graph_inputs` gives it; empty for a model with tiles
    whole: Image.Image | None = None  # for a model with tiles

    @property
    def pixels(self) -> int:
        """How many it holds."""
        return math.prod(self.size) if self.whole else self.inputs["images"][..., 0].numel()


def fit(image: Image.Image, model: Description) -> Fitted:
    """Put an upright RGB image on its own canvas, as validation does."""
    size, task, rules = (image.height, image.width), model.task, model.data.preprocessing
    if rules.tile and model.max_detections:
        return Fitted(size, {}, image)
    return Fitted(size, task.graph_inputs(task.test_batch([image], rules)))
