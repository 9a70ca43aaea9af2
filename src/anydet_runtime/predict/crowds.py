"""Counting past a detector's limits.

A model has room for so many proposals and detections an input, and an export cannot be given more.
So an image that fills them runs again in parts, at the same scale, as a large image runs in tiles.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np
from PIL import Image

from ..arrays import Found
from ..counting import USUAL_THRESHOLD, CountRule
from ..engines.engine import Engine, ExportEngine
from ..preprocessing import round_up, scaled
from ..structures import Limits, Size
from .by_tiles import TiledDetector
from .tiles import Tile, tiles_of

_ROUNDS = 4  # each halves the parts' sides
_SMALLEST_PART = 32  # in the model's pixels
_SEAM_NOISE = 1.05  # by this factor a count may grow in parts without a limit being the cause


@dataclass
class _Fullness:
    """How full the inputs of one round were."""

    out_of_slots: bool = False  # a detection that counts may have been cut off
    crowded: bool = False  # an object may have got no proposal

    def __bool__(self) -> bool:
        return self.out_of_slots or self.crowded


@dataclass(frozen=True)
class CrowdCounter:
    """Gives an image's detections with all its objects, and whether that has succeeded.

    `given` has the user's own threshold and cap on an image's detections, which is never passed.
    """

    engine: Engine
    given: Limits

    @cached_property
    def _rule(self) -> CountRule:
        """What makes a crowd. At a threshold near 0, noise would fill every part of every image."""
        own, threshold = self.engine.description, self.given.score_threshold
        lowest = min(*own.count_rule().thresholds, USUAL_THRESHOLD)
        return own.count_rule(None if threshold is None else max(threshold, lowest))

    def whole(self, pixels: np.ndarray, size: Size, found: Found) -> tuple[Found, bool]:
        """For an image that covers `size` of its canvas `pixels` [H, W, 3], and gave `found`."""
        fullness = self._note(found, _Fullness())
        if not fullness:
            return found, True
        image = Image.fromarray(pixels[: size[0], : size[1]])
        return self._in_parts(image, 1.0, max(size), found, fullness)

    def by_tiles(self, image: Image.Image) -> tuple[Found, bool]:
        """For a model with tiles."""
        rules, size = self.engine.description.preprocessing, (image.height, image.width)
        detector, tiles, fullness = self._detector(), tiles_of(size, rules), _Fullness()
        passes = self._watched(tiles, detector.in_tiles(image, size, tiles), fullness)
        found = detector.joined(tiles, passes, size)
        side = min(rules.tile or 0, max(scaled(size, rules.tile_scale)))
        return self._in_parts(image, rules.tile_scale, side, found, fullness)

    def _detector(self) -> TiledDetector:
        engine, own = self.engine, self.engine.description
        assert own.max_detections
        return TiledDetector(
            engine.predict,
            own.preprocessing,
            own.batch_size,
            own.max_detections,
            engine.full_batches,
            keep_from=math.inf if self.given.max_detections else min(self._rule.thresholds),
        )

    def _objects(self, found: Found) -> np.ndarray:
        """The boxes [N, 4] that count."""
        boxes, scores, labels = (x[found.valid] for x in (found.boxes, found.scores, found.labels))
        return boxes[self._rule.counted(boxes, scores, labels)]

    def _note(self, found: Found, fullness: _Fullness) -> _Fullness:
        """Add one input's detections, with their padding, to `fullness`."""
        own = self.engine.description
        assert own.max_detections
        slots = min(len(found.valid), own.max_detections)
        sure = int((found.scores[found.valid] >= min(self._rule.thresholds)).sum())
        fullness.out_of_slots |= sure >= slots
        fullness.crowded |= len(self._objects(found)) > own.safe_count
        return fullness

    def _watched(
        self, tiles: list[Tile], passes: Iterable[Found], fullness: _Fullness
    ) -> Iterator[Found]:
        for tile, found in zip(tiles, passes, strict=True):
            if not tile.is_overview:  # which gives the large objects alone
                self._note(found, fullness)
            yield found

    def _for_parts(
        self, size: Size, scale: float, side: int, length: float
    ) -> TiledDetector | None:
        """A detector whose tiles halve `side`, and overlap by more than an object's `length`."""
        detector = self._detector()
        shared = max(1.25 * length, side / 8)
        tile = min(math.ceil((side + shared) / 2) + 1, *scaled(size, scale))
        canvas = detector.rules.canvas
        if canvas and (self.engine.full_batches or isinstance(self.engine, ExportEngine)):
            tile = min(tile, *canvas)
        else:
            canvas = round_up((tile, tile))
        if tile < max(_SMALLEST_PART, 1.5 * shared):
            return None
        parts = replace(
            detector.rules,
            canvas=canvas,
            tile=tile,
            tile_scale=scale,
            tile_overlap=shared / tile,
            tile_whole_image=False,
        )
        return replace(detector, rules=parts)

    def _in_parts(
        self, image: Image.Image, scale: float, side: int, found: Found, fullness: _Fullness
    ) -> tuple[Found, bool]:
        """Halve the parts, which were `side` long, until none is full."""
        size, objects = (image.height, image.width), self._objects(found)
        limit = self.given.max_detections or math.inf
        for _ in range(_ROUNDS):
            if not fullness or not 0 < len(objects) < limit:
                break
            length = float(np.quantile((objects[:, 2:] - objects[:, :2]).max(1), 0.75)) * scale
            if not (detector := self._for_parts(size, scale, side, length)):
                break
            tiles, of_parts = tiles_of(size, detector.rules), _Fullness()
            passes = self._watched(tiles, detector.in_tiles(image, size, tiles), of_parts)
            overview = Tile((0, 0, size[1], size[0]), size, is_overview=True)
            joined = detector.joined([*tiles, overview], chain(passes, [found]), size)
            more = self._objects(joined)
            if len(more) > len(objects) * (1 if fullness.out_of_slots else _SEAM_NOISE):
                found, objects = joined, more
            fullness, side = of_parts, detector.rules.tile or 0
        return found, not fullness
