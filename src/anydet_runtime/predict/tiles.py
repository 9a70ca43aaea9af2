"""Cutting an image into overlapping tiles, at test time."""

import math
from typing import NamedTuple

import numpy as np
from PIL import Image

from ..preprocessing import Preprocessing, resized, scaled
from ..structures import Size


class Tile(NamedTuple):
    """A part of an image, and the size at which the model sees it."""

    window: tuple[float, float, float, float]  # (x1, y1, x2, y2) in the image's own pixels
    size: Size
    is_overview: bool = False  # the whole image, shrunk, for objects that no tile holds


def _starts(length: int, side: int, overlap: float) -> list[int]:
    """The fewest evenly spaced tiles that cover `length`, with at least that overlap."""
    steps = math.ceil(max(length - side, 0) / (side * (1 - overlap)))
    return np.linspace(0, max(length - side, 0), steps + 1).round().astype(int).tolist()


def tiles_of(size: Size, rules: Preprocessing) -> list[Tile]:
    """The tiles of an image of `size`, row by row, and then the whole-image pass if it has one."""
    assert rules.tile
    height, width = scaled(size, rules.tile_scale)
    side = min(rules.tile, height), min(rules.tile, width)
    down, across = size[0] / height, size[1] / width
    tiles = [
        Tile((left * across, top * down, (left + side[1]) * across, (top + side[0]) * down), side)
        for top in _starts(height, rules.tile, rules.tile_overlap)
        for left in _starts(width, rules.tile, rules.tile_overlap)
    ]
    if rules.tile_whole_image and len(tiles) > 1:
        tiles.append(Tile((0, 0, size[1], size[0]), resized(size, rules), is_overview=True))
    return tiles


def cut(image: Image.Image, size: Size, tile: Tile) -> Image.Image:
    """A tile's pixels. `size` is the frame that its window is in."""
    box = np.multiply(tile.window, np.tile(np.divide(image.size, size[::-1]), 2))
    inside = tuple(box.round(4).clip(0, image.size * 2))
    return image.resize(tile.size[::-1], Image.Resampling.BILINEAR, inside)
