"""How an image reaches a trained model, in validation, in `predict` and in an export's check.

Training decodes at a reduced size and resizes with torch, for speed. Here every step is plain
Pillow, so that any program which runs an exported model can get the very same pixels.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from ..arrays import Arrays
from ..engines.description import Description
from ..preprocessing import Preprocessing, canvas_for, resized, scaled
from ..structures import Size

GREY = 114  # a classifier's padding
_CROP_SHARE = 0.875  # of the short side


def _resized(image: Image.Image, size: Size) -> Image.Image:
    return image.resize(size[::-1], Image.Resampling.BILINEAR)


def on_canvases(images: Sequence[Image.Image | None], canvas: Size) -> Arrays:
    """A detector's inputs, with each image in the top left corner. None is padding."""
    canvases = np.zeros((len(images), *canvas, 3), np.uint8)
    sizes = np.array([canvas] * len(images), np.int64)
    for n, image in enumerate(images):
        if image:
            canvases[n, : image.height, : image.width] = np.asarray(image)
            sizes[n] = image.height, image.width
    return {"images": canvases, "sizes": sizes}


def detector_inputs(
    images: Sequence[Image.Image | None], frames: Sequence[Size], canvas: Size, rules: Preprocessing
) -> Arrays:
    """`frames` are the images' sizes in their labels, which a cached copy no longer has."""
    pairs = zip(images, frames, strict=True)
    return on_canvases([x and _resized(x, resized(frame, rules)) for x, frame in pairs], canvas)


def size_for_classifier(size: Size, rules: Preprocessing) -> Size:
    """The most of an image that a classifier can use. A crop enlarges its part."""
    return scaled(size, rules.image_size / (max(size) if rules.resize == "pad" else min(size) / 2))


def _for_square(image: Image.Image, rules: Preprocessing) -> Image.Image:
    """In proportion: whole, or cropped about the centre."""
    size = image.height, image.width
    if rules.resize == "pad":
        return _resized(image, size_for_classifier(size, rules))
    kept = max(1, round(min(size) * _CROP_SHARE))
    top, left = (size[0] - kept) // 2, (size[1] - kept) // 2
    return _resized(image.crop((left, top, left + kept, top + kept)), (rules.image_size,) * 2)


def classifier_inputs(images: Sequence[Image.Image | None], rules: Preprocessing) -> Arrays:
    """A classifier's inputs, with each image in the centre of a grey square. None is padding."""
    side = rules.image_size
    squares = np.full((len(images), side, side, 3), GREY, np.uint8)
    for square, image in zip(squares, images, strict=True):
        if image:
            image = _for_square(image, rules)
            top, left = (side - image.height) // 2, (side - image.width) // 2
            square[top : top + image.height, left : left + image.width] = np.asarray(image)
    return {"images": squares}


def inputs_for(images: Sequence[Image.Image], model: Description) -> Arrays:
    """A model's inputs for upright RGB images that share their canvas."""
    rules, sizes = model.preprocessing, [(image.height, image.width) for image in images]
    if model.detects:
        return detector_inputs(images, sizes, canvas_for(sizes[0], rules), rules)
    return classifier_inputs(images, rules)


class Fitted(NamedTuple):
    """An image at the model's size, which takes a small part of a photo's memory."""

    size: Size  # of the whole upright image
    inputs: Arrays  # a batch of one; empty for a model with tiles
    whole: Image.Image | None = None  # for a model with tiles

    @property
    def pixels(self) -> int:
        """How many it holds."""
        return math.prod(self.size) if self.whole else self.inputs["images"].size // 3


def fit(image: Image.Image, model: Description) -> Fitted:
    """Put an upright RGB image on its own canvas, unless it is to be cut into tiles."""
    size = image.height, image.width
    if model.preprocessing.tile:
        return Fitted(size, {}, image)
    return Fitted(size, inputs_for([image], model))
