"""Joining tiles at two sizes, with a detector that knows a grid of objects."""

import numpy as np

from anydet_runtime.arrays import Found
from anydet_runtime.predict.by_tiles import TiledDetector
from anydet_runtime.predict.tiles import tiles_of
from anydet_runtime.preprocessing import Preprocessing

RULES = Preprocessing(tile=160, canvas=(160, 160), tile_whole_image=False)
CELL, SIDE = 40, 22


class Counted(np.ndarray):
    """Counts the values that are computed from it, which a busy machine does not change."""

    values = 0

    def __array_finalize__(self, source):
        Counted.values += self.size

    def __array_function__(self, function, types, args, kwargs):
        output = super().__array_function__(function, types, args, kwargs)
        return output.view(Counted) if isinstance(output, np.ndarray) else output


def seen_in(tile):
    left, top, right, bottom = map(round, tile.window)
    columns, rows = (range(a // CELL, b // CELL + 1) for a, b in ((left, right), (top, bottom)))
    starts = np.array([(x, y) for x in columns for y in rows]) * CELL + 9.0 - (left, top)
    boxes = np.hstack((starts, starts + SIDE)).clip(0, RULES.tile).view(Counted)
    shown = (boxes[:, 2:] - boxes[:, :2]).prod(1) / SIDE**2
    return Found(
        boxes=boxes, scores=0.9 * shown, labels=np.zeros_like(shown, int), valid=shown > 0.2
    )


def joining(size):
    """The number of objects that joining gives, and its work."""
    tiles = tiles_of(size, RULES)
    found, Counted.values = [seen_in(tile) for tile in tiles], 0
    joined = TiledDetector(None, RULES, 1, 100, keep_from=0.1).joined(tiles, found, size)
    return len(joined), Counted.values


def test_ten_times_the_image_takes_at_most_fifteen_times_the_work():
    (few, little), (many, much) = joining((800, 800)), joining((1600, 4000))
    assert (few, many) == (400, 4000)
    assert 5 * little < much < 15 * little
