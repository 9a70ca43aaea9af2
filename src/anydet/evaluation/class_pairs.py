"""How well a detector finds objects whose classes are not its own."""

from collections import defaultdict

import numpy as np

from anydet.ops.boxes import pairwise_iou
from anydet.structures import Detections, Targets

_IOUS = np.linspace(0.5, 0.95, 10)  # COCO's


class ClassPairs:
    """The box AP of each of a detector's classes, on the objects of each of a dataset's.

    A detection can match only the object that it overlaps most, as in Pascal VOC.

    Attributes:
        objects: [K] how many of each class have been added
    """

    def __init__(self, classes: int) -> None:
        self.objects, self._recalled = np.zeros(classes, int), np.zeros(classes)
        self._scores: dict[int, list[float]] = defaultdict(list)  # by the detector's class
        # By the dataset's class and the detector's: a score, its overlap and its object's number.
        self._overlaps: dict[tuple[int, int], list[tuple[float, float, int]]] = defaultdict(list)

    def add(self, found: Detections, truth: Targets) -> None:
        """Take a batch's detections and objects, on the CPU."""
        for n, (detected, present) in enumerate(zip(found.valid, truth.valid, strict=True)):
            ious = pairwise_iou(found.boxes[n, detected], truth.boxes[n, present]).numpy()
            scores, theirs = found.scores[n, detected].tolist(), found.labels[n, detected].tolist()
            for score, their in zip(scores, theirs, strict=True):
                self._scores[their].append(score)
            labels = truth.labels[n, present].numpy()
            for label in np.unique(labels).tolist():
                own = ious[:, labels == label]  # [D, G]
                best, nearest = own.max(1), own.argmax(1) + self.objects[label]
                for d in np.flatnonzero(best >= _IOUS[0]):
                    self._overlaps[label, theirs[d]].append((scores[d], best[d], nearest[d]))
                self._recalled[label] += (own.max(0, initial=0)[:, None] >= _IOUS).mean(1).sum()
                self.objects[label] += own.shape[1]

    def recall(self) -> float:
        """The average recall by all detections, whatever their class and score."""
        seen = self.objects > 0
        return float((self._recalled[seen] / self.objects[seen]).mean()) if seen.any() else 0.0

    def average_precisions(self, label: int) -> dict[int, float]:
        """By the detector's class, of those that have found any object of `label`."""
        return {their: self._ap(label, their) for own, their in self._overlaps if own == label}

    def _ap(self, label: int, their: int) -> float:
        scores, ious, objects = np.array(sorted(self._overlaps[label, their], reverse=True)).T
        ranks = np.searchsorted(np.sort(np.negative(self._scores[their])), -scores, side="right")
        total = 0.0
        for threshold in _IOUS:
            matches = np.flatnonzero(ious >= threshold)
            hits = np.sort(matches[np.unique(objects[matches], return_index=True)[1]])
            precisions = np.arange(1, len(hits) + 1) / ranks[hits]
            total += np.maximum.accumulate(precisions[::-1]).sum()
        return float(total / len(_IOUS) / self.objects[label])
