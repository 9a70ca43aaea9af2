"""Running a detector over an image tile by tile."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from ..arrays import Arrays, Found
from ..engines.engine import filled
from ..masks import with_masks_in_boxes
from ..preprocessing import Preprocessing
from ..structures import Size
from .fitting import on_canvases
from .seams import join
from .tiles import Tile, cut, tiles_of

_SEAM_MARGIN = 3  # in the model's pixels; a box that ends nearer to a seam counts as cut
_SIGHTINGS_PER_OBJECT = 8  # so many times the limit are kept, however many tiles there are


def _interior(tile: Tile, size: Size) -> list[float]:
    """A tile's window without a margin along each seam. At the image's edge it has no limit."""
    margin = _SEAM_MARGIN * (tile.window[2] - tile.window[0]) / tile.size[1]
    starts = [x + margin if x > 0 else -math.inf for x in tile.window[:2]]
    ends = zip(tile.window[2:], size[::-1], strict=True)
    return starts + [x - margin if x < edge - 1e-3 else math.inf for x, edge in ends]


@dataclass(frozen=True)
class TiledDetector:
    """A detector for images of any size. It holds one batch of tiles at a time.

    Attributes:
        predict_tiles: the model, as `Engine.predict`
        limit: the most detections of a whole image
        full_batches: fill the last batch with repeats, for a device that compiles per shape
        keep_from: the score from which detections are kept even past the limit
    """

    predict_tiles: Callable[[Arrays], Found]
    rules: Preprocessing
    batch_size: int
    limit: int
    full_batches: bool = False
    keep_from: float = math.inf

    def in_image(self, image: Image.Image, size: Size) -> Found:
        """One image's detections [N], best first, in the pixels of an image of `size`."""
        tiles = tiles_of(size, self.rules)
        return self.joined(tiles, self.in_tiles(image, size, tiles), size)

    def in_tiles(self, image: Image.Image, size: Size, tiles: Sequence[Tile]) -> Iterator[Found]:
        """Yield what the model finds in each tile, in the tile's pixels and with its padding."""
        assert self.rules.canvas
        for start in range(0, len(tiles), self.batch_size):
            some = [cut(image, size, tile) for tile in tiles[start : start + self.batch_size]]
            inputs = on_canvases(some, self.rules.canvas)
            found = self.predict_tiles(
                filled(inputs, self.batch_size) if self.full_batches else inputs
            )
            yield from (found[n] for n in range(len(some)))

    def joined(self, tiles: Sequence[Tile], found: Iterable[Found], size: Size) -> Found:
        """The detections [N] of an image of `size`, from what was `found` in each of its tiles."""
        windows = np.array([tile.window for tile in tiles], np.float32)
        interiors = np.array([_interior(tile, size) for tile in tiles], np.float32)
        seen, held, room = list[Found](), 0, 2 * _SIGHTINGS_PER_OBJECT * self.limit
        for n, (tile, each) in enumerate(zip(tiles, found, strict=True)):
            seen.append(self._sightings(each, tile, n, interiors[n]))
            held += len(seen[-1])
            if held > room:  # only once they have doubled, so that the time stays linear
                seen = [self._best(seen)]
                held = len(seen[0])
                room = 2 * held
        overview = np.array([tile.is_overview for tile in tiles])
        joined = join(self._best(seen), windows, interiors, overview)
        return joined[: max(self.limit, int((joined.scores >= self.keep_from).sum()))]

    def _best(self, seen: list[Found]) -> Found:
        pooled = Found.concatenate(seen)
        needed = int((pooled.scores >= self.keep_from / 2).sum())  # joining averages the scores
        best = np.argsort(-pooled.scores, kind="stable")
        return pooled[best[: max(_SIGHTINGS_PER_OBJECT * self.limit, needed)]]

    def _sightings(self, found: Found, tile: Tile, number: int, interior: np.ndarray) -> Found:
        found = found[found.valid & np.isfinite(found.boxes).all(1)]
        if "masks" not in found:  # a DETR's box may leave the tile
            found = found.replace(
                boxes=found.boxes.clip(0, np.array(tile.size[::-1] * 2, np.float32))
            )
        found = with_masks_in_boxes(found, tile.size).moved(tile.size, tile.window)
        starts, ends = found.boxes[:, :2], found.boxes[:, 2:]
        is_cut = ((starts < interior[:2]) | (ends > interior[2:])).max(1)
        lengths = (ends - starts) * self.rules.tile_scale
        wanted = lengths.min(1) > 0
        if tile.is_overview:  # what is shorter than the overlap lies whole in some tile
            wanted &= lengths.max(1) > (self.rules.tile or 0) * self.rules.tile_overlap
        return found.replace(tile=np.full(len(found), number), cut=is_cut)[wanted]
