"""Joining tiles at two sizes, with a detector that knows a grid of objects."""

import torch
from torch.overrides import TorchFunctionMode

from anydet.batches.transforms.tiles import tiles_of
from anydet.datasets.settings import Preprocessing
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


class Work(TorchFunctionMode):
    """Counts the values that torch computes, which a busy machine does not change."""

    values = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        output = function(*args, **kwargs or {})
        self.values += output.numel() if isinstance(output, torch.Tensor) else 0
        return output


def joining(size):
    """The number of objects that joining gives, and its work."""
    tiles = tiles_of(size, RULES)
    found = [seen_in(tile) for tile in tiles]
    with Work() as work:
        joined = TiledDetector(None, RULES, 1, 100, keep_from=0.1).joined(tiles, found, size)
    return len(joined.boxes), work.values


def test_ten_times_the_image_takes_at_most_fifteen_times_the_work():
    (few, little), (many, much) = joining((800, 800)), joining((1600, 4000))
    assert (few, many) == (400, 4000)
    assert much < 15 * little
