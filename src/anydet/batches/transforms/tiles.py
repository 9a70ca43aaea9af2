"""What tiles mean for a dataset. `anydet_runtime` cuts and joins them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image
from torch import Tensor

from anydet.datasets.images import read_image
from anydet.datasets.index import Index
from anydet_runtime.predict.tiles import Tile, cut, tiles_of
from anydet_runtime.preprocessing import Preprocessing

_LARGE_SHARE = 0.02  # of the objects; fewer are not worth a pass of their own


class WholeImages(NamedTuple):
    """A batch that has yet to be cut into tiles. Its images stay on the host."""

    images: Sequence[Image.Image | None]  # None is padding
    sizes: Tensor  # [B, 2] int64, the height and width that the detections are to be given in
    rows: Tensor  # [B] int64, each image's row in its index


def areas_in_tiles(index: Index, rules: Preprocessing) -> np.ndarray:
    """[N] how many tiles each image's area holds, without overlap. It is 1 without tiles."""
    if not rules.tile:
        return np.ones(len(index))
    return (index.sizes * rules.tile_scale / rules.tile).clip(min=1).prod(1)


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
