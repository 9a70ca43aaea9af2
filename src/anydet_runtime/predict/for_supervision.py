"""A prediction in the types of the `supervision` package, which only this module needs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import supervision

from ..arrays import Found
from ..structures import LabelMap


def as_supervision(
    found: Found, masks: np.ndarray | None, classes: LabelMap
) -> supervision.Detections | supervision.Classifications:
    """`found` [N] with its `masks` [N, height, width]. The result has arrays of its own."""
    labels, scores = found.labels.copy(), found.scores.copy()
    if "boxes" not in found:
        return supervision.Classifications(labels, scores)
    data: dict[str, Any] = {"class_name": np.array(classes.names)[labels]}
    if classes.skeleton and "keypoints" in found:
        data |= _keypoint_data(found, classes.skeleton.names)
    return supervision.Detections(found.boxes.copy(), masks, scores, labels, data=data)


def _keypoint_data(found: Found, names: Sequence[str]) -> dict[str, np.ndarray]:
    """What `KeyPoints.from_detections` reads. A point that a class lacks has no name."""
    present = found.keypoint_scores > 0
    return {
        "keypoints_xy": found.keypoints * present[..., None],
        "keypoints_confidence": found.keypoint_scores.copy(),
        "keypoints_class_name": np.where(present, np.array(names), ""),
    }
