"""Varying an image's brightness, contrast, saturation and hue."""

import math

import numpy as np
from PIL import Image
from torch import Tensor

from anydet.datasets.images import as_pixels

_LUMA = np.array([0.299, 0.587, 0.114])
_ABOUT_GREY = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)  # its cross product
_SAMPLED = 8  # the mean grey is that of every eighth pixel of every eighth row


def recoloured(
    pixels: Tensor, brightness: float, contrast: float, saturation: float, hue: float
) -> Tensor:
    """uint8 [3, h, w] -> the same shape. The first three are factors, and `hue` is in turns.

    The hue turns about the axis of the greys. All four changes are then linear in RGB, and take
    one pass over the pixels, where going through HSV takes twenty times as long.
    """
    rows, angle = pixels.permute(1, 2, 0).numpy(), 2 * math.pi * hue
    grey = rows[::_SAMPLED, ::_SAMPLED].mean((0, 1)) @ _LUMA
    turn = math.cos(angle) * np.eye(3) + math.sin(angle) * _ABOUT_GREY + (1 - math.cos(angle)) / 3
    saturate = saturation * np.eye(3) + (1 - saturation) * _LUMA
    matrix = np.column_stack((contrast * turn @ saturate, [(1 - contrast) * grey] * 3))
    return as_pixels(Image.fromarray(rows).convert("RGB", tuple(brightness * matrix.ravel())))


def jitter_colours(pixels: Tensor, strength: float, rng: np.random.Generator) -> Tensor:
    """Each factor lies within `strength` of 1, and the hue turns by up to a tenth of it."""
    factors = rng.uniform(1 - strength, 1 + strength, 3).tolist()
    hue = rng.uniform(-strength, strength) / 10
    return recoloured(pixels, factors[0], factors[1], factors[2], hue)
