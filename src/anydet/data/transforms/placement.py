"""Where an image and its objects land on the canvas: resize, then crop, then flip."""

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

    def pixels(self, image: Image.Image) -> Tensor:
        """An image at any scale -> uint8 [3, *visible]."""
        (top, left), (height, width) = self.corner, self.visible
        # Pillow flips much faster than torch does, so the crop is mirrored instead.
        if self.hflip:
            image, left = ImageOps.mirror(image), self.resized[1] - width - left
        if self.vflip:
            image, top = ImageOps.flip(image), self.resized[0] - height - top
        return resize(as_pixels(image), self.resized)[:, top : top + height, left : left + width]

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
        placed = []
        for item, box, before in zip(items.tolist(), clipped, whole, strict=True):
            cut = cropped and bool((box != before).any())
            if ((box[2:] - box[:2]) * factor[:2]).min() < (1.0 if cut else 1e-2):
                continue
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
            placed.append(PlacedObject(np.array([x1, y1, x2, y2]), int(index.labels[item]), patch))
        return placed


def largest_size(size: Size, rules: Preprocessing, augment: AugmentSettings) -> Size:
    """The most that `random_placement` resizes an image to."""
    return scaled(resized(size, rules, max(augment.scales)), max(augment.scale_jitter or (1,)))


def random_placement(
    size: Size,
    rules: Preprocessing,
    augment: AugmentSettings,
    scale: float,
    canvas: Size,
    rng: np.random.Generator,
) -> Placement:
    """The placement of a training image, drawn from `rng`."""
    target = resized(size, rules, scale)
    # An image of the other orientation than its batch shrinks to fit.
    target = scaled(target, min(1, canvas[0] / target[0], canvas[1] / target[1]))
    if augment.scale_jitter:
        target = scaled(target, rng.uniform(*augment.scale_jitter))
    visible = min(target[0], canvas[0]), min(target[1], canvas[1])
    top, left = (int(rng.integers(target[axis] - visible[axis] + 1)) for axis in (0, 1))
    hflip, vflip = (rng.random(2) < (augment.hflip, augment.vflip)).tolist()
    return Placement(size, target, visible, (top, left), hflip, vflip)
