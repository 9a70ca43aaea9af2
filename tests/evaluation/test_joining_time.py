"""Joining tiles at two sizes, with a detector that knows a grid of objects."""

import time

import torch

from anydet.data.settings import Preprocessing
from anydet.data.transforms.tiles import tiles_of
from anydet.evaluation.by_tiles import TiledDetector
from anydet.structures import Detections

RULES = Preprocessing(tile=160, canvas=(160, 160), tile_whole_image=False)
CELL, SIDE = 40, 22


def seen_in(tile):
    left, top, right, bottom = map(round, tile.window)
    columns, rows = (
        torch.arange(a // CELL, b // CELL + 1) for a, b in ((left, right), (top, bottom))
    )
    starts = torch.cartesian_prod(columns, rows) * CELL + 9.0 - torch.tensor([left, top])
    boxes = torch.cat((starts, starts + SIDE), 1).clamp(0, RULES.tile)
    shown = (boxes[:, 2:] - boxes[:, :2]).prod(1) / SIDE**2
    return Detections(boxes, 0.9 * shown, torch.zeros(len(boxes)).long(), shown > 0.2)


def joining(size):
    """The number of objects that joining gives, and its CPU time."""
    tiles = tiles_of(size, RULES)
    found = [seen_in(tile) for tile in tiles]
    start = time.thread_time()
    joined = TiledDetector(None, RULES, 1, 100, keep_from=0.1).joined(tiles, found, size)
    return len(joined.boxes), time.thread_time() - start


def test_ten_times_the_image_takes_at_most_fifteen_times_as_long():
    (few, short), (many, long) = joining((1200, 1200)), joining((2400, 6000))
    assert (few, many) == (900, 9000)
    assert long < 15 * short
