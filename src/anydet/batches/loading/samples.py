"""One training image of a detector, with its objects: a whole image, a tile, or a mosaic."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from torch import Tensor

from anydet.batches.loading.image_cache import ImageSource
from anydet.batches.loading.plans import BatchPlan
from anydet.batches.transforms.canvases import blank_canvases, paste
from anydet.batches.transforms.fields import Field, PlacedObject
from anydet.batches.transforms.placement import (
    Placement,
    around_object,
    fitted_size,
    largest_size,
    random_placement,
)
from anydet.datasets.settings import AugmentSettings
from anydet_runtime.preprocessing import Preprocessing, scaled
from anydet_runtime.structures import Size

Sample = tuple[Tensor, list[PlacedObject]]  # uint8 [3, h, w], and the objects on it

_ANYWHERE = 0.25  # the share of tiles that are placed without regard to objects, for background
_WHOLE_IMAGES = 0.2  # the share of samples that train the whole-image pass, where there is one
_THINNEST_PIECE = 4.0  # in pixels; less of an object cannot be told from its background


@dataclass(frozen=True)
class Samples:
    """Draws samples of a split. All chance comes from the generator that is passed in."""

    images: ImageSource
    rules: Preprocessing
    augment: AugmentSettings
    fields: Sequence[Field]

    def draw(self, row: int, plan: BatchPlan, rng: np.random.Generator) -> Sample:
        """The sample that the image `row` gives in a batch."""
        tile = self.rules.tile
        space = (tile, tile) if tile else plan.canvas
        if tile and self.rules.tile_whole_image and rng.random() < _WHOLE_IMAGES:
            return self._whole(row, plan, space, rng)
        if self.augment.mosaic and plan.mosaics and rng.random() < self.augment.mosaic:
            return self._mosaic(row, plan, space, rng)
        return self._part(row, plan, space, rng)

    def _part(self, row: int, plan: BatchPlan, space: Size, rng: np.random.Generator) -> Sample:
        return (self._tile if self.rules.tile else self._whole)(row, plan, space, rng)

    def _whole(self, row: int, plan: BatchPlan, space: Size, rng: np.random.Generator) -> Sample:
        """The image at the model's size, as far as it fits into `space`."""
        size = self.images.index.size(row)
        target = fitted_size(size, self.rules, plan.scale, plan.canvas)
        placement = random_placement(size, target, self.augment, space, rng, self._mirrors)
        return self._placed(row, placement, largest_size(size, self._untiled, self.augment))

    @cached_property
    def _mirrors(self) -> bool:
        return all(field.can_be_mirrored for field in self.fields)

    @cached_property
    def _untiled(self) -> Preprocessing:
        return replace(self.rules, tile=None)

    def _placed(self, row: int, placement: Placement, largest: Size) -> Sample:
        source = self.images
        image = (source.for_tiles if self.rules.tile else source.for_training)(row, largest)
        placement = placement._replace(grid=(image.shape[0], image.shape[1]))
        objects = placement.objects(source.index, row, self.fields, source.kept_fields)
        return placement.pixels(image), objects

    def _tile(self, row: int, plan: BatchPlan, space: Size, rng: np.random.Generator) -> Sample:
        """A crop at the tiles' scale. Most are placed on an object, as an image may have few."""
        index, size = self.images.index, self.images.index.size(row)
        target = scaled(size, self.rules.tile_scale * plan.scale)
        placement = random_placement(size, target, self.augment, space, rng, self._mirrors)
        placement = placement._replace(thinnest=_THINNEST_PIECE)
        if len(items := index.objects(row)) and rng.random() >= _ANYWHERE:
            placement = around_object(placement, index.boxes[rng.choice(items)], rng)
        return self._placed(row, placement, largest_size(size, self.rules, self.augment))

    def _mosaic(self, row: int, plan: BatchPlan, space: Size, rng: np.random.Generator) -> Sample:
        """Crops of this image and three others, which meet at a random point."""
        y, x = (int(side * rng.uniform(0.25, 0.75)) for side in space)
        cells = [
            (top, left, (height, width))
            for top, height in ((0, y), (y, space[0] - y))
            for left, width in ((0, x), (x, space[1] - x))
        ]
        cells.sort(key=lambda cell: -cell[2][0] * cell[2][1])  # the largest is this image's
        rows = [row, *rng.integers(len(self.images.index), size=3).tolist()]
        canvas, objects = blank_canvases(1, space)[0], []
        for (top, left, size), each in zip(cells, rows, strict=True):
            pixels, placed = self._part(each, plan, size, rng)
            paste(canvas[:, top:, left:], pixels)
            boxes = np.reshape([one.box for one in placed], (-1, 4)) + np.tile((left, top), 2)
            thick = (boxes[:, 2:] - boxes[:, :2]).min(1) >= _THINNEST_PIECE
            objects += [placed[n]._replace(box=boxes[n]) for n in np.flatnonzero(thick)]
        return canvas, objects
