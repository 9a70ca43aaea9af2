"""Where an image and its objects land on the canvas: resize, crop, flip, and transpose."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from anydet.batches.transforms.fields import Field, PlacedObject
from anydet.batches.transforms.patches import tightened
from anydet.datasets.images import resize
from anydet.datasets.index import Index
from anydet.datasets.settings import AugmentSettings
from anydet.storage.shared_arrays import SharedArrays
from anydet_runtime.preprocessing import Preprocessing, resized, scaled
from anydet_runtime.structures import Size


class Placement(NamedTuple):
    """How one image is resized, cropped and flipped."""

    original: Size
    resized: Size
    visible: Size  # the size of the crop
    corner: Size = (0, 0)  # the crop's top and left in the resized image
    hflip: bool = False
    vflip: bool = False
    transposed: bool = False  # with one flip, that is a quarter turn
    thinnest: float = 1.0  # an object that the crop cuts to fewer pixels across is left out
    grid: Size | None = None  # the size of the pixels that are cropped; by default `resized`

    def _window(self) -> tuple[int, int, int, int]:
        """The crop as (x1, y1, x2, y2), in whole pixels of the `grid`.

        Only that part is resized. The objects follow this window, so its rounding moves no label.
        """
        spans = []
        for axis, side in enumerate(self.grid or self.resized):
            factor, start = side / self.resized[axis], self.corner[axis]
            first = min(round(start * factor), side - 1)
            spans.append((first, max(round((start + self.visible[axis]) * factor), first + 1)))
        (top, bottom), (left, right) = spans
        return left, top, right, bottom

    def pixels(self, image: np.ndarray) -> Tensor:
        """uint8 [*grid, 3] -> [3, *visible], or its transpose; channels-last."""
        left, top, right, bottom = self._window()
        crop = torch.from_numpy(np.array(image[top:bottom, left:right], order="C"))
        rows = resize(crop.permute(2, 0, 1), self.visible).permute(1, 2, 0)
        if self.hflip:  # torch has a fast kernel for a batch of channels-last images
            rows = rows[None].permute(0, 3, 1, 2).flip(3)[0].permute(1, 2, 0)
        if self.vflip:
            rows = rows.flip(0)
        if self.transposed:
            rows = rows.transpose(0, 1).contiguous()
        return rows.permute(2, 0, 1)

    def objects(
        self, index: Index, row: int, fields: Sequence[Field], kept: Mapping[str, SharedArrays]
    ) -> list[PlacedObject]:
        """The objects to train on. Boxes are clipped, and those that a crop removes are gone.

        `kept` has the values of whole objects, for some of the `fields`.
        """
        # Still in the original's coordinates, where the polygons are.
        grid = self.grid or self.resized
        start, end = np.reshape(self._window(), (2, 2)) * self.original[::-1] / grid[::-1]
        factor = self.visible[::-1] / (end - start)
        items = index.objects(row)
        items = items[~index.crowd[items]]
        whole = index.boxes[items].reshape(-1, 2, 2).cumsum(1)  # [N, corner, axis]
        corners = whole.clip(start, end)
        is_whole = (corners == whole).all((1, 2))
        cuts = ~is_whole & (self.visible != self.resized)
        across = ((corners[:, 1] - corners[:, 0]) * factor).min(1)
        boxes, values, window = corners.reshape(-1, 4), {}, np.concatenate((start, end))
        for n in np.flatnonzero(across >= np.where(cuts, self.thinnest, 1e-2)).tolist():
            item = int(items[n])
            if cuts[n]:
                if (tight := tightened(index, item, boxes[n], self.original)) is None:
                    continue
                boxes[n] = tight
            values[n] = self._values(fields, item, boxes[n], window, kept if is_whole[n] else {})
        boxes = self._turned_boxes((boxes.reshape(-1, 2, 2) - start) * factor)
        labels = index.labels[items].tolist()
        return [PlacedObject(boxes[n], labels[n], own) for n, own in values.items()]

    def _values(
        self,
        fields: Sequence[Field],
        item: int,
        box: np.ndarray,
        window: np.ndarray,
        kept: Mapping[str, SharedArrays],
    ) -> dict[str, np.ndarray]:
        values = {}
        for field in fields:
            make = partial(field.within, item, box, self.original)
            value = kept[field.name].get(item, make) if field.name in kept else make()
            if value is not None and (value := field.cropped(value, box, window)) is not None:
                values[field.name] = field.turned(value, self.hflip, self.vflip, self.transposed)
        return values

    def _turned_boxes(self, corners: np.ndarray) -> np.ndarray:
        """[N, corner, axis] in the crop -> [N, 4] on the canvas."""
        mirrored = self.visible[::-1] - corners[:, ::-1]
        corners = np.where((self.hflip, self.vflip), mirrored, corners).clip(0, self.visible[::-1])
        return (corners[..., ::-1] if self.transposed else corners).reshape(-1, 4)


def largest_size(size: Size, rules: Preprocessing, augment: AugmentSettings) -> Size:
    """The most that a training image is resized to."""
    if rules.tile:
        base = scaled(size, rules.tile_scale * max(augment.scales))
    else:
        base = resized(size, rules, max(augment.scales))
    return scaled(base, max(augment.scale_jitter or (1,)))


def fitted_size(size: Size, rules: Preprocessing, scale: float, canvas: Size) -> Size:
    """The size of a whole training image, before any jitter."""
    target = resized(size, rules, scale)
    # An image of the other orientation than its batch shrinks to fit.
    return scaled(target, min(1, canvas[0] / target[0], canvas[1] / target[1]))


def random_placement(
    size: Size,
    target: Size,
    augment: AugmentSettings,
    space: Size,
    rng: np.random.Generator,
    mirrors: bool = True,
) -> Placement:
    """Resize an image of `size` to about `target`, and crop what fits into `space`.

    Without `mirrors`, the two flips come together, as a half turn, or not at all.
    """
    if augment.scale_jitter:
        target = scaled(target, rng.uniform(*augment.scale_jitter))
    turned = bool(augment.rot90 and rng.random() < augment.rot90)
    if turned:
        space = space[1], space[0]
    visible = min(target[0], space[0]), min(target[1], space[1])
    top, left = (int(rng.integers(target[axis] - visible[axis] + 1)) for axis in (0, 1))
    hflip, vflip = (rng.random(2) < (augment.hflip, augment.vflip)).tolist()
    if not mirrors:
        hflip = vflip = vflip and augment.hflip > 0
    if turned and rng.random() < 0.5:  # a transposition mirrors, and one more flip undoes that
        hflip = not hflip
    elif turned:
        vflip = not vflip
    return Placement(size, target, visible, (top, left), hflip, vflip, turned)


def around_object(placement: Placement, box: np.ndarray, rng: np.random.Generator) -> Placement:
    """Move the crop to a random place where it has the centre of `box` (x, y, width, height)."""
    centre = (box[:2] + box[2:] / 2)[::-1] * np.divide(placement.resized, placement.original)
    corner = centre - rng.random(2) * placement.visible
    top, left = corner.clip(0, np.subtract(placement.resized, placement.visible)).astype(int)
    return placement._replace(corner=(int(top), int(left)))
