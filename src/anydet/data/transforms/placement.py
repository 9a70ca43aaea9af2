"""Where an image and its objects land on the canvas: resize, crop, flip, and transpose."""

from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps
from torch import Tensor

from anydet.data.images import as_pixels, resize
from anydet.data.index import Index
from anydet.data.settings import AugmentSettings, Preprocessing
from anydet.data.transforms.canvases import Size, resized, scaled
from anydet.data.transforms.patches import draw_patch, tighten


class PlacedObject(NamedTuple):
    """An object of a training image, after its placement."""

    box: np.ndarray  # (x1, y1, x2, y2) on the canvas
    label: int
    patch: np.ndarray | None  # [P, P]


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

    @property
    def window(self) -> tuple[float, float, float, float]:
        """The crop as (x1, y1, x2, y2), in shares of the image's sides."""
        (top, left), (height, width) = self.corner, self.resized
        bottom, right = top + self.visible[0], left + self.visible[1]
        return left / width, top / height, right / width, bottom / height

    def pixels_of_window(self, crop: Image.Image) -> Tensor:
        """As `pixels`, from the `window` alone."""
        return self._replace(resized=self.visible, corner=(0, 0)).pixels(crop)

    def pixels(self, image: Image.Image) -> Tensor:
        """An image at any scale -> uint8 [3, *visible], or its transpose."""
        (top, left), (height, width) = self.corner, self.visible
        # Pillow flips much faster than torch does, so the crop is mirrored instead.
        if self.hflip:
            image, left = ImageOps.mirror(image), self.resized[1] - width - left
        if self.vflip:
            image, top = ImageOps.flip(image), self.resized[0] - height - top
        pixels = resize(as_pixels(image), self.resized)[:, top : top + height, left : left + width]
        return pixels.transpose(1, 2) if self.transposed else pixels

    def objects(self, index: Index, row: int, masks: bool) -> list[PlacedObject]:
        """The objects to train on. Boxes are clipped, and those that a crop removes are gone."""
        factor = np.tile(np.divide(self.resized, self.original)[::-1], 2)
        offset, limit = np.tile(self.corner[::-1], 2), np.tile(self.visible[::-1], 2)
        items = index.objects(row)
        items = items[~index.crowd[items]]
        whole = index.boxes[items]
        whole[:, 2:] += whole[:, :2]
        # Still in the original's coordinates, where the polygons are.
        clipped = whole.clip(offset / factor, (offset + limit) / factor)
        cropped = self.visible != self.resized
        cuts = (clipped != whole).any(1) & cropped
        across = ((clipped[:, 2:] - clipped[:, :2]) * factor[:2]).min(1)
        kept = across >= np.where(cuts, self.thinnest, 1e-2)
        placed = []
        for item, box, cut in zip(items[kept].tolist(), clipped[kept], cuts[kept], strict=True):
            patch = draw_patch(index, item, box, self.original) if masks or cut else None
            if cut and patch is not None:
                if (box := tighten(box, patch)) is None:
                    continue
                patch = draw_patch(index, item, box, self.original)
            x1, y1, x2, y2 = box * factor - offset
            if self.hflip:
                x1, x2 = limit[0] - x2, limit[0] - x1
            if self.vflip:
                y1, y2 = limit[1] - y2, limit[1] - y1
            if patch is not None:
                patch = patch[:: -1 if self.vflip else 1, :: -1 if self.hflip else 1]
            if self.transposed:
                x1, y1, x2, y2, patch = y1, x1, y2, x2, None if patch is None else patch.T
            placed.append(PlacedObject(np.array([x1, y1, x2, y2]), int(index.labels[item]), patch))
        return placed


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
    size: Size, target: Size, augment: AugmentSettings, space: Size, rng: np.random.Generator
) -> Placement:
    """Resize an image of `size` to about `target`, and crop what fits into `space`."""
    if augment.scale_jitter:
        target = scaled(target, rng.uniform(*augment.scale_jitter))
    turned = bool(augment.rot90 and rng.random() < augment.rot90)
    if turned:
        space = space[1], space[0]
    visible = min(target[0], space[0]), min(target[1], space[1])
    top, left = (int(rng.integers(target[axis] - visible[axis] + 1)) for axis in (0, 1))
    hflip, vflip = (rng.random(2) < (augment.hflip, augment.vflip)).tolist()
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
