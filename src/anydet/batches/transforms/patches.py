"""Drawing an object's mask into a small patch that spans its box."""

import math

import numpy as np
from PIL import Image
from pycocotools import mask as mask_codec

from anydet.datasets.index import Index
from anydet.datasets.run_lengths import decode_columns

PATCH = 112


def draw_patch(
    index: Index, item: int, box: np.ndarray, size: tuple[int, int]
) -> np.ndarray | None:
    """Return uint8 [P, P], 0 to 255, or None for an object without a mask.

    `box` is (x1, y1, x2, y2) within the original image, whose height and width are `size`.
    """
    if parts := index.polygons(item):
        scale = PATCH / (box[2:] - box[:2])
        # The rasteriser walks the whole outline, also where it lies far outside the patch.
        moved = [((part - box[:2]) * scale).clip(-1e5, 1e5).ravel() for part in parts]
        shapes = mask_codec.frPyObjects(moved, PATCH, PATCH)
        return mask_codec.decode(mask_codec.merge(shapes) if len(shapes) > 1 else shapes[0]) * 255
    if len(runs := index.run_lengths(item)):
        x1, y1, x2, y2 = np.clip(box, 0, (size[1], size[0]) * 2).tolist()
        left, top = min(math.floor(x1), size[1] - 1), min(math.floor(y1), size[0] - 1)
        right, bottom = max(math.ceil(x2), left + 1), max(math.ceil(y2), top + 1)
        window = Image.fromarray(decode_columns(runs, size[0], left, right)[top:bottom] * 255)
        inside = (x1 - left, y1 - top, x2 - left, y2 - top)
        return np.asarray(window.resize((PATCH, PATCH), Image.Resampling.BOX, inside))
    return None


def tighten(box: np.ndarray, patch: np.ndarray) -> np.ndarray | None:
    """Shrink `box` to what its `patch` shows, or return None if that is nothing."""
    xs, ys = np.flatnonzero(patch.any(0)), np.flatnonzero(patch.any(1))
    if not len(xs):
        return None
    shares = np.array([xs[0], ys[0], xs[-1] + 1, ys[-1] + 1]) / PATCH
    return (box[:2] + shares.reshape(2, 2) * (box[2:] - box[:2])).ravel()
