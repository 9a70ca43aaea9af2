"""Cutting an image into overlapping tiles, at test time."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from anydet.batches.transforms.fitting import blank_canvases, paste
from anydet.datasets.canvases import Size, resized, scaled
from anydet.datasets.images import as_pixels, read_image
from anydet.datasets.index import Index
from anydet.datasets.settings import Preprocessing
from anydet.structures import DetectionBatch

_LARGE_SHARE = 0.02  # of the objects; fewer are not worth a pass of their own


class WholeImages(NamedTuple):
    """A batch that has yet to be cut into tiles. Its images stay on the host."""

    images: Sequence[Image.Image | None]  # None is padding
    sizes: Tensor  # [B, 2] int64, the height and width that the detections are to be given in
    rows: Tensor  # [B] int64, each image's row in its index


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


def areas_in_tiles(index: Index, rules: Preprocessing) -> np.ndarray:
    """[N] how many tiles each image's area holds, without overlap. It is 1 without tiles."""
    if not rules.tile:
        return np.ones(len(index))
    return (index.sizes * rules.tile_scale / rules.tile).clip(min=1).prod(1)


def cut(image: Image.Image, size: Size, tile: Tile) -> Image.Image:
    """A tile's pixels. `size` is the frame that its window is in."""
    box = np.multiply(tile.window, np.tile(np.divide(image.size, size[::-1]), 2))
    inside = tuple(box.round(4).clip(0, image.size * 2))
    return image.resize(tile.size[::-1], Image.Resampling.BILINEAR, inside)


def tile_batch(
    image: Image.Image, size: Size, tiles: Sequence[Tile], canvas: Size
) -> DetectionBatch:
    """Some tiles of one image, as a batch."""
    canvases = blank_canvases(len(tiles), canvas)
    for each, tile in zip(canvases, tiles, strict=True):
        paste(each, as_pixels(cut(image, size, tile)))
    sizes = torch.tensor([tile.size for tile in tiles])
    return DetectionBatch(canvases, sizes, torch.arange(len(tiles)))


def typical_input(index: Index, row: int, rules: Preprocessing) -> Image.Image:
    """What a model is shown of an image: all of it, or else the tile with most objects."""
    image = read_image(index, row)
    if not rules.tile:
        return image
    boxes, size = index.boxes[index.objects(row)], index.size(row)
    centres = boxes[:, :2] + boxes[:, 2:] / 2

    def objects_in(tile: Tile) -> int:
        return int(((centres >= tile.window[:2]) & (centres < tile.window[2:])).all(1).sum())

    tiles = (tile for tile in tiles_of(size, rules) if not tile.is_overview)
    return cut(image, size, max(tiles, key=objects_in))


def has_large_objects(index: Index, rules: Preprocessing) -> bool:
    """Whether enough objects are longer than half a tile, so that seams would cut most of them."""
    assert rules.tile
    lengths = index.boxes[~index.crowd, 2:].max(1) * rules.tile_scale
    return bool((lengths > rules.tile / 2).sum() > _LARGE_SHARE * len(lengths))
