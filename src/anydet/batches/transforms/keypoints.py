"""Keypoints in training: each is a place in its object's box, with COCO's flag."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from anydet.batches.transforms.fields import Field, PlacedObject
from anydet.batches.transforms.keypoint_transforms import WithKeypoints
from anydet_runtime.skeleton import Skeleton
from anydet_runtime.structures import Size

_ROUNDING = 1e-6  # of a box's side; a point on the very edge of an image is in it


def _in_shares(points: np.ndarray, box: np.ndarray) -> np.ndarray:
    """[J, 3] in pixels -> [J, 3] in shares of `box` (x1, y1, x2, y2)."""
    sides = (box[2:] - box[:2]).clip(min=1e-6)
    return np.column_stack(((points[:, :2] - box[:2]) / sides, points[:, 2]))


def _in_pixels(points: np.ndarray, box: np.ndarray) -> np.ndarray:
    """The inverse of `_in_shares`."""
    return np.column_stack((box[:2] + points[:, :2] * (box[2:] - box[:2]), points[:, 2]))


def _labelled_alone(points: np.ndarray) -> np.ndarray:
    return np.where(points[:, 2:] > 0, points, 0)


class BoxKeypoints(Field):
    """Each object's points, as [J, 3]: x and y in shares of its box, and the flag.

    An unlabelled point is all zeros, and an object without a labelled one has no value.
    """

    name, presence = "keypoints", "has_keypoints"

    @property
    def skeleton(self) -> Skeleton:
        """The points that the objects have."""
        assert self.index.classes.skeleton
        return self.index.classes.skeleton

    @property
    def can_be_mirrored(self) -> bool:
        return self.skeleton.flips is not None

    def blank(self, slots: tuple[int, int]) -> np.ndarray:
        return np.zeros((*slots, len(self.skeleton), 3), np.float32)

    def within(self, item: int, box: np.ndarray, size: Size) -> np.ndarray | None:
        return _in_shares(self.index.keypoints(item), box)

    def cropped(self, value: np.ndarray, box: np.ndarray, window: np.ndarray) -> np.ndarray | None:
        first, last = (window.reshape(2, 2) - box[:2]) / (box[2:] - box[:2])
        seen = ((value[:, :2] >= first - _ROUNDING) & (value[:, :2] <= last + _ROUNDING)).all(1)
        points = _labelled_alone(value * seen[:, None])
        return points if points.any() else None

    def turned(self, value: np.ndarray, hflip: bool, vflip: bool, transposed: bool) -> np.ndarray:
        points = np.where((hflip, vflip, False), 1 - value, value)
        if transposed:
            points = points[:, [1, 0, 2]]
        if (hflip + vflip + transposed) % 2:  # each of the three mirrors, and two mirrors turn
            assert self.skeleton.flips is not None
            points = points[list(self.skeleton.flips)]
        return _labelled_alone(points)

    def for_transforms(self, objects: Sequence[PlacedObject], size: Size) -> Tensor:
        """[N, J, 3] in pixels, which `adapted` turns into torchvision's KeyPoints and back."""
        points = self.blank((1, len(objects)))[0]
        for own, each in zip(points, objects, strict=True):
            own[:] = _in_pixels(each.fields.get(self.name, own), each.box)
        return torch.from_numpy(points)

    def adapted(self, transform: Callable[..., Any]) -> Callable[..., Any]:
        return WithKeypoints(transform, self.skeleton)

    def from_transforms(self, moved: np.ndarray, placed: PlacedObject) -> PlacedObject | None:
        points = _labelled_alone(_in_shares(moved, placed.box))
        if not points.any():
            return placed
        return placed._replace(fields={**placed.fields, self.name: points})

    def as_coco(self, value: np.ndarray, box: Sequence[float], canvas: Size) -> dict[str, Any]:
        points = _in_pixels(value, np.array(box))
        labelled = np.count_nonzero(points[:, 2])
        return {"keypoints": points.ravel().tolist(), "num_keypoints": labelled}
