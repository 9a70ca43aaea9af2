"""A dataset's images as tensors. They stay uint8 until they reach the device."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from anydet.datasets.index import Index
from anydet_runtime.errors import UserError
from anydet_runtime.inputs.photos import DECODE_ERRORS, decode, why_unreadable


def as_pixels(image: Image.Image) -> Tensor:
    """RGB -> uint8 [3, h, w], channels-last."""
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)


def read_image(index: Index, row: int, at_least: tuple[int, int] | None = None) -> Image.Image:
    """An index's image in RGB. `at_least` is as for `decode`."""
    try:
        with index.open_image(index, row) as image:
            return decode(image, at_least, bool(index.upright[row]), index.pixel_range, index.bands)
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
