"""One of `augment.transforms`, made to treat keypoints rightly.

torchvision moves points, and knows nothing of their flags or of left and right. So each object's
points are followed by the four corners of its box, which show what the transform has done.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from anydet_runtime.skeleton import Skeleton

_CORNERS = [0, 1, 2, 1, 2, 3, 0, 3]  # of a box (x1, y1, x2, y2): x and y, clockwise
_SLIP = 4.0  # in pixels, the most that points and boxes are taken to differ by convention
_PRECISION = 1e-2  # in pixels


def _hulls(corners: np.ndarray) -> np.ndarray:
    """[N, 4, 2] -> the boxes [N, 4] around them."""
    return np.concatenate((corners.min(1), corners.max(1)), 1)


def _within(places: np.ndarray, boxes: np.ndarray, margin: float) -> np.ndarray:
    """[N, J] bool: whether `places` [N, J, 2] lie in their `boxes` [N, 4]."""
    return ((places >= boxes[:, None, :2] - margin) & (places <= boxes[:, None, 2:] + margin)).all(
        2
    )


def _is_mirrored(corners: np.ndarray) -> np.ndarray:
    """[N] bool: the corners [N, 4, 2] now run anticlockwise."""
    one, other = corners[:, 2] - corners[:, 0], corners[:, 3] - corners[:, 1]
    return one[:, 0] * other[:, 1] < one[:, 1] * other[:, 0]


def _slip(hulls: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """[2] how far points lag behind their boxes [N, 4].

    torchvision's flips take a point for a pixel's number, and so put it one pixel short.
    """
    first, last = np.moveaxis((boxes - hulls).reshape(-1, 2, 2), 1, 0)
    uncut = (abs(first - last) < _PRECISION) & (abs(first) < _SLIP)
    return np.where(uncut, first, 0).sum(0) / uncut.sum(0).clip(min=1)


def _has_swapped(before: np.ndarray, after: np.ndarray, flips: list[int]) -> bool:
    """Whether a transform has itself swapped left and right in `before` [N, J + 4, 2]."""
    spans = np.concatenate((before, np.ones_like(before[..., :1])), 2)
    expected = spans[:, :-4] @ np.linalg.pinv(spans[:, -4:]) @ after[:, -4:]
    return abs(expected[:, flips] - after[:, :-4]).sum() < abs(expected - after[:, :-4]).sum()


@dataclass(frozen=True)
class WithKeypoints:
    """Takes and returns a target whose `keypoints` are [N, J, 3]: x, y and the flag.

    A mirror swaps left and right, or is undone where the pairs are unknown. A point that leaves the
    image becomes unlabelled. Raises ValueError for a transform that loses track of the points.
    """

    transform: Callable[..., Any]
    skeleton: Skeleton

    def __call__(self, image: Tensor, target: dict[str, Any]) -> tuple[Tensor, dict[str, Any]]:
        from torchvision import tv_tensors

        if "SanitizeKeyPoints(" in repr(self.transform):  # also within a Compose
            raise ValueError("SanitizeKeyPoints is not needed, as anydet unlabels points itself")
        points, boxes = target["keypoints"].numpy(), target["boxes"].numpy()
        before = np.concatenate((points[..., :2], boxes[:, _CORNERS].reshape(-1, 4, 2)), 1)
        given = {name: x.clone() if isinstance(x, Tensor) else x for name, x in target.items()}
        given["keypoints"] = tv_tensors.KeyPoints(before.copy(), canvas_size=image.shape[-2:])
        new_image, new = self.transform(image.clone(), given)
        after, new_boxes = new["keypoints"].numpy(), new["boxes"].numpy().reshape(-1, 4)
        self._check(before, after, boxes, new_boxes, lambda: torch.equal(image, new_image))

        if len(after) > len(new_boxes):  # SanitizeBoundingBoxes removes no points
            hulls = _hulls(after[:, -4:]).clip(0, new_image.shape[:-3:-1] * 2)
            rows = abs(new_boxes[:, None] - hulls).sum(2).argmin(1)
            before, after, points, boxes = before[rows], after[rows], points[rows], boxes[rows]
        if np.array_equal(before, after):
            return new_image, {**new, "keypoints": torch.from_numpy(points)}

        places = after[:, :-4] + _slip(_hulls(after[:, -4:]), new_boxes)
        if (mirrored := _is_mirrored(after[:, -4:])).any():
            if self.skeleton.flips is None:
                return image, target
            flips = list(self.skeleton.flips)
            points = np.where(mirrored[:, None, None], points[:, flips], points)
            if not _has_swapped(before[mirrored], after[mirrored], flips):
                places = np.where(mirrored[:, None, None], places[:, flips], places)
        seen = _within(places, np.array([[0, 0, *new_image.shape[:-3:-1]]]), _PRECISION)
        # After a crop and a padding in one step, only the cut box shows what has gone.
        seen &= _within(places, new_boxes, _PRECISION) | ~_within(points[..., :2], boxes, 0)
        moved = np.dstack((places, points[..., 2] * seen)).astype(np.float32)
        return new_image, {**new, "keypoints": torch.from_numpy(moved)}

    def _check(
        self,
        before: np.ndarray,
        after: np.ndarray,
        boxes: np.ndarray,
        new_boxes: np.ndarray,
        keeps_pixels: Callable[[], bool],
    ) -> None:
        if after.shape[1:] != before.shape[1:] or not len(new_boxes) <= len(after) == len(before):
            raise ValueError(
                f"it has turned keypoints of {list(before.shape)} into {list(after.shape)}. It "
                "must move them all, the four corners after each object's points too, and add or "
                "remove none. anydet swaps left and right, and drops what has left the image"
            )
        has_moved = boxes.shape == new_boxes.shape and not np.allclose(boxes, new_boxes, atol=1)
        if has_moved and np.array_equal(before, after) and not keeps_pixels():
            raise ValueError("it moves the image and the boxes, and not target['keypoints']")
