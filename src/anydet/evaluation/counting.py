"""Which detections count as objects. Validation, `predict` and an export's check all ask here.

A detector reports an object once for each class that it resembles, because AP rewards that. An
object has the class with the best score, and counts if that score reaches the class's threshold.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

USUAL_THRESHOLD = 0.3  # for a model that has none of its own
# Boxes of two classes are one object above an IoU, which depends on what validation has shown.
ALIKE_IOU, UNKNOWN_IOU, DISTINCT_IOU = 0.5, 0.7, 1.0
_BOXES_AT_ONCE = 2048

PairIous = tuple[tuple[int, int, float], ...]  # a label, a higher label, and their IoU


@dataclass(frozen=True)
class CountRecord:
    """How a detector has counted its validation images. Checkpoints and exports store it."""

    images: int
    objects: int  # in the labels
    counted: int
    error_per_image: float  # the mean distance between an image's count and its objects
    most_objects: int  # in one image
    threshold_images: tuple[int, ...]  # per class, the images that its threshold rests on
    same_object_ious: PairIous = ()  # for the pairs of classes whose detections have overlapped

    @property
    def bias(self) -> float:
        """By what share of the objects the count is too high; negative if it is too low."""
        return self.counted / max(self.objects, 1) - 1

    def describe(self) -> str:
        """The bias and the error, as the end of a sentence about the model."""
        return (
            f"counted {self.counted:,} of {self.objects:,} objects in {self.images:,} validation "
            f"images: a bias of {self.bias:+.0%}, and an error of {self.error_per_image:.1f} "
            "per image"
        )


class Overlaps(NamedTuple):
    """P pairs of detections that differ in class and have an IoU above `ALIKE_IOU`."""

    better: np.ndarray  # [P] rising
    worse: np.ndarray  # [P]
    ious: np.ndarray  # [P]


def overlaps_of(boxes: np.ndarray, labels: np.ndarray, rows: np.ndarray | int = 0) -> Overlaps:
    """Pair `boxes` [D, 4], as corners and best first, within each of their images `rows` [D].

    Above an IoU of 0.5 each box holds the other's centre, so only those boxes are compared.
    """
    found = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0))]
    if len(np.unique(labels)) > 1:
        left, top, right, bottom = np.nan_to_num(boxes.T.astype(float))
        shift = rows * (right.max() - left.min() + 1)  # the images lie side by side
        left, right = left + shift, right + shift
        areas, across, down = (right - left) * (bottom - top), left + right, top + bottom
        order = across.argsort()
        starts = np.searchsorted(across[order], 2 * left)
        counts = (np.searchsorted(across[order], 2 * right) - starts).clip(min=0)
        for first in range(0, len(labels), _BOXES_AT_ONCE):
            some = np.arange(first, min(first + _BOXES_AT_ONCE, len(labels)))
            a = some.repeat(counts[some])
            b = order[starts[a] + np.arange(len(a)) - np.searchsorted(a, a)]
            near = (a < b) & (2 * top[a] < down[b]) & (down[b] < 2 * bottom[a])
            near &= labels[a] != labels[b]
            a, b = a[near], b[near]
            common = np.minimum(right[a], right[b]) - np.maximum(left[a], left[b])
            common *= np.minimum(bottom[a], bottom[b]) - np.maximum(top[a], top[b])
            ious = common / (areas[a] + areas[b] - common)
            found.append((a[ious > ALIKE_IOU], b[ious > ALIKE_IOU], ious[ious > ALIKE_IOU]))
    return Overlaps(*map(np.concatenate, zip(*found, strict=True)))


def repeats_among(overlaps: Overlaps, labels: np.ndarray, same_object_ious: PairIous) -> np.ndarray:
    """[D] bool: the detections whose object a better one reports under another class."""
    limits = {(first, second): iou for first, second, iou in same_object_ious}
    repeats, classes = [False] * len(labels), labels.tolist()
    for better, worse, iou in zip(*(field.tolist() for field in overlaps), strict=True):
        first, second = sorted((classes[better], classes[worse]))
        if not repeats[better] and min(iou, 1) > limits.get((first, second), UNKNOWN_IOU):
            repeats[worse] = True
    return np.array(repeats, bool)


class CountRule(NamedTuple):
    """What makes a detection an object."""

    thresholds: tuple[float, ...]  # per class
    same_object_ious: PairIous = ()

    def reached(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """[D] bool: whether each score reaches its class's threshold."""
        return scores >= np.array(self.thresholds)[labels]

    def counted(self, boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """[D] bool: the objects among one image's detections, which come best first."""
        counted = self.reached(scores, labels)
        rivals = scores >= min(self.thresholds)  # the rest can displace nothing that counts
        overlaps = overlaps_of(boxes[rivals], labels[rivals])
        counted[rivals] &= ~repeats_among(overlaps, labels[rivals], self.same_object_ious)
        return counted
