"""Which detections count as objects. Validation, `predict` and an export's check all ask here.

A detector reports an object once for each class that it resembles, because AP rewards that, and at
times in several shapes. An object is the best of those detections, and counts if that one's score
reaches its class's threshold.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

USUAL_THRESHOLD = 0.3  # for a model that has none of its own
# Two boxes are one object above an IoU, which validation sets for their classes.
APART_IOU, ALIKE_IOU, UNKNOWN_IOU, DISTINCT_IOU = 0.25, 0.5, 0.7, 1.0
_BOXES_AT_ONCE = 2048

PairIous = tuple[tuple[int, int, float], ...]  # a label, the same or a higher one, and their IoU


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
    """P pairs of detections that have an IoU above `APART_IOU`."""

    better: np.ndarray  # [P] rising
    worse: np.ndarray  # [P]
    ious: np.ndarray  # [P]


def overlaps_of(boxes: np.ndarray, rows: np.ndarray | int = 0) -> Overlaps:
    """Pair `boxes` [D, 4], as corners and best first, within each of their images `rows` [D].

    At such an IoU, a box's centre lies within one width of the other box, so few are compared.
    """
    found = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0))]
    left, top, right, bottom = np.nan_to_num(boxes.T.astype(float))
    shift = rows * 3 * (right.max(initial=0) - left.min(initial=0) + 1)  # images lie side by side
    left, right, widths = left + shift, right + shift, right - left
    areas, centres = widths * (bottom - top), (left + right) / 2
    order = centres.argsort()
    starts = np.searchsorted(centres[order], left - widths)
    counts = (np.searchsorted(centres[order], right + widths) - starts).clip(min=0)
    for some in np.split(np.arange(len(boxes)), range(_BOXES_AT_ONCE, len(boxes), _BOXES_AT_ONCE)):
        a = some.repeat(counts[some])
        b = order[starts[a] + np.arange(len(a)) - np.searchsorted(a, a)]
        near = (a < b) & (top[a] < bottom[b]) & (top[b] < bottom[a])
        a, b = a[near], b[near]
        common = (np.minimum(right[a], right[b]) - np.maximum(left[a], left[b])).clip(min=0)
        common *= np.minimum(bottom[a], bottom[b]) - np.maximum(top[a], top[b])
        ious = (common / (areas[a] + areas[b] - common + 1e-9)).clip(max=1)
        found.append((a[ious > APART_IOU], b[ious > APART_IOU], ious[ious > APART_IOU]))
    return Overlaps(*map(np.concatenate, zip(*found, strict=True)))


def originals_of(overlaps: Overlaps, labels: np.ndarray, same_object_ious: PairIous) -> np.ndarray:
    """[D] the detection that stands for each one's object: itself, or a better one."""
    base = int(labels.max(initial=0)) + 1
    first, second = np.sort((labels[overlaps.better], labels[overlaps.worse]), 0)
    pairs, places = np.unique(first * base + second, return_inverse=True)
    known = {(a, b): iou for a, b, iou in same_object_ious}
    limits = np.array([known.get(divmod(pair, base), UNKNOWN_IOU) for pair in pairs.tolist()])
    close, originals = overlaps.ious > limits[places], list(range(len(labels)))
    for better, worse in zip(*(field[close].tolist() for field in overlaps[:2]), strict=True):
        if originals[better] == better and originals[worse] == worse:
            originals[worse] = better
    return np.array(originals, int)


def repeats_among(overlaps: Overlaps, labels: np.ndarray, same_object_ious: PairIous) -> np.ndarray:
    """[D] bool: the detections whose object a better one reports."""
    return originals_of(overlaps, labels, same_object_ious) != np.arange(len(labels))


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
        overlaps = overlaps_of(boxes[rivals])
        counted[rivals] &= ~repeats_among(overlaps, labels[rivals], self.same_object_ious)
        return counted
