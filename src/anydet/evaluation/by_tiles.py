"""Running a detector over images tile by tile."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from anydet.batches.transforms.tiles import Tile, WholeImages, tile_batch, tiles_of
from anydet.datasets.canvases import Size
from anydet.datasets.settings import Preprocessing
from anydet.evaluation.seams import Sightings, join, resample
from anydet.ops.precision import without_autocast
from anydet.structures import DetectionBatch, Detections

_SEAM_MARGIN = 3  # in the model's pixels; a box that ends nearer to a seam counts as cut
_SIGHTINGS_PER_OBJECT = 8  # so many times the limit are kept, however many tiles there are
_MASK_SIDE = 56  # for masks that spanned their whole tile


def _interior(tile: Tile, size: Size) -> list[float]:
    """A tile's window without a margin along each seam. At the image's edge it has no limit."""
    margin = _SEAM_MARGIN * (tile.window[2] - tile.window[0]) / tile.size[1]
    starts = [x + margin if x > 0 else -torch.inf for x in tile.window[:2]]
    ends = zip(tile.window[2:], size[::-1], strict=True)
    return starts + [x - margin if x < edge - 1e-3 else torch.inf for x, edge in ends]


def _masks_in_boxes(found: Detections, size: Size) -> Tensor:
    """[D, M, M] probabilities that span the boxes, whichever form the model gives."""
    if found.image_masks is not None:
        spans = torch.tensor([0.0, 0, size[1], size[0]]).expand_as(found.boxes)
        return resample(found.image_masks, spans, found.boxes, _MASK_SIDE, "border").sigmoid()
    return torch.zeros(len(found.boxes), 0, 0) if found.masks is None else found.masks


@dataclass(frozen=True)
class TiledDetector:
    """A detector for images of any size. It holds one batch of tiles at a time.

    Attributes:
        predict_tiles: the model, from a batch on the host to its detections on the host
        limit: the most detections of a whole image
        full_batches: fill the last batch with repeats, for a device that compiles per shape
        keep_from: the score from which detections are kept even past the limit
    """

    predict_tiles: Callable[[DetectionBatch], Any]
    rules: Preprocessing
    batch_size: int
    limit: int
    full_batches: bool = False
    keep_from: float = math.inf

    def predict(self, batch: WholeImages) -> Detections:
        """The detections of each image, in the pixels of `batch.sizes`."""
        nothing = Image.new("RGB", (1, 1))
        found = [
            self.in_image(image, (height, width)) if image else self.in_image(nothing, (1, 1))
            for image, (height, width) in zip(batch.images, batch.sizes.tolist(), strict=True)
        ]
        fields = (each for each in zip(*found, strict=True) if each[0] is not None)
        return Detections(*(pad_sequence(list(each), batch_first=True) for each in fields))

    def in_image(self, image: Image.Image, size: Size) -> Detections:
        """One image's detections [D], best first, in the pixels of an image of `size`."""
        tiles = tiles_of(size, self.rules)
        return self.joined(tiles, self.in_tiles(image, size, tiles), size)

    def in_tiles(
        self, image: Image.Image, size: Size, tiles: Sequence[Tile]
    ) -> Iterator[Detections]:
        """Yield what the model finds in each tile, in the tile's pixels and with its padding."""
        assert self.rules.canvas
        for start in range(0, len(tiles), self.batch_size):
            some = list(tiles[start : start + self.batch_size])
            filler = some[:1] * (self.batch_size - len(some) if self.full_batches else 0)
            output = self.predict_tiles(tile_batch(image, size, some + filler, self.rules.canvas))
            yield from map(output.of_image, range(len(some)))

    def joined(self, tiles: Sequence[Tile], found: Iterable[Detections], size: Size) -> Detections:
        """The detections [D] of an image of `size`, from what was `found` in each of its tiles."""
        windows = torch.tensor([tile.window for tile in tiles], dtype=torch.float32)
        interiors = torch.tensor([_interior(tile, size) for tile in tiles], dtype=torch.float32)
        seen, held, room = list[Sightings](), 0, 2 * _SIGHTINGS_PER_OBJECT * self.limit
        for n, (tile, each) in enumerate(zip(tiles, found, strict=True)):
            seen.append(self._sightings(each.without_padding(), tile, n, interiors[n]))
            held += len(seen[-1].scores)
            if held > room:  # only once they have doubled, so that the time stays linear
                seen = [self._best(seen)]
                held = len(seen[0].scores)
                room = 2 * held
        overview = torch.tensor([tile.is_overview for tile in tiles])
        with without_autocast(windows.device):  # bf16 would move a box by whole pixels
            joined = join(self._best(seen), windows, interiors, overview)
        count = max(self.limit, int((joined.scores >= self.keep_from).sum()))
        return joined.map(lambda field: field[:count])

    def _best(self, seen: list[Sightings]) -> Sightings:
        pooled = Sightings(*map(torch.cat, zip(*seen, strict=True)))
        needed = int((pooled.scores >= self.keep_from / 2).sum())  # joining averages the scores
        best = pooled.scores.argsort(descending=True, stable=True)
        return pooled.at(best[: max(_SIGHTINGS_PER_OBJECT * self.limit, needed)])

    def _sightings(self, found: Detections, tile: Tile, number: int, interior: Tensor) -> Sightings:
        window, sides = torch.tensor(tile.window), torch.tensor(tile.size[::-1])
        if found.image_masks is not None or found.masks is None:  # a DETR's may leave the tile
            found = found._replace(boxes=found.boxes.clamp(min=0).minimum(sides.repeat(2)))
        boxes = found.boxes * ((window[2:] - window[:2]) / sides).repeat(2) + window[:2].repeat(2)
        cut = ((boxes[:, :2] < interior[:2]) | (boxes[:, 2:] > interior[2:])).any(1)
        masks, numbers = _masks_in_boxes(found, tile.size), torch.full_like(found.labels, number)
        lengths = (boxes[:, 2:] - boxes[:, :2]) * self.rules.tile_scale
        wanted = (lengths.amin(1) > 0) & boxes.isfinite().all(1)
        if tile.is_overview:  # what is shorter than the overlap lies whole in some tile
            wanted &= lengths.amax(1) > (self.rules.tile or 0) * self.rules.tile_overlap
        return Sightings(boxes, found.scores, found.labels, masks, numbers, cut).at(wanted)
