"""Ranking the labels that a model disagrees with.

A label is in doubt where no confident detection supports it, and what the model sees there instead
names the kind of error. Doubt is scaled by how reliably the model finds that class elsewhere, so
that a class which it has not learnt does not fill the list.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from pycocotools import mask as mask_codec

from anydet.data.index import Index
from anydet.evaluation.coco_results import Result

Kind = Literal["missing", "spurious", "misplaced", "duplicated", "misnamed"]

_AGREES = 0.45, 0.7  # the IoUs over which a detection comes to support a label
_EXPLAINS = 0.3, 0.55  # those over which a label comes to account for a detection
_TOUCHES = 0.1  # the least IoU of a misplaced label with its object
_DUPLICATE = 0.8
_LOWEST_SCORE = 0.1


class Suspect(NamedTuple):
    """A label that may be wrong, or an object that may lack one."""

    score: float  # from 0 to 1
    kind: Kind
    row: int
    item: int | None  # the label's number in the index; None if it is missing
    label: int | None = None  # the class that the model sees instead
    box: list[float] | None = None  # x, y, width, height; where the model sees the object


def _ramp(iou: np.ndarray, span: tuple[float, float]) -> np.ndarray:
    return np.interp(iou, span, (0, 1))


def _iou(first: np.ndarray, second: np.ndarray, crowd: np.ndarray | None = None) -> np.ndarray:
    """[N, 4] and [n, 4] -> [N, n]. With a `crowd` among the second, it is over the first's area."""
    flags = np.zeros(len(second), np.uint8) if crowd is None else crowd.astype(np.uint8)
    return np.reshape(mask_codec.iou(first, second, flags), (len(first), len(second)))


class _Image:
    """One image's G labels beside its D detections."""

    def __init__(self, index: Index, row: int, results: list[Result]) -> None:
        self.row, self.items = row, index.objects(row)
        self.truth, self.crowd = index.labels[self.items], index.crowd[self.items]
        self.true_boxes = index.boxes[self.items]
        self.boxes = np.array([each["bbox"] for each in results], float).reshape(-1, 4)
        self.labels = np.array([each["category_id"] - 1 for each in results], int)
        self.scores = np.array([each["score"] for each in results])
        self.iou = _iou(self.boxes, self.true_boxes, self.crowd).T  # [G, D]
        self.same = self.truth[:, None] == self.labels

    def support(self, confidence: np.ndarray) -> np.ndarray:
        """[G] how strongly a detection of its own class agrees with each label."""
        return (_ramp(self.iou, _AGREES) * self.same * confidence).max(1, initial=0)

    def _duplicates(self, support: np.ndarray) -> Iterator[Suspect]:
        overlaps = np.triu(_iou(self.true_boxes, self.true_boxes), 1)
        overlaps *= (self.truth[:, None] == self.truth) & ~self.crowd
        for first, second in np.argwhere(overlaps >= _DUPLICATE).tolist():
            weaker = second if support[second] <= support[first] else first
            yield Suspect(
                float(overlaps[first, second]), "duplicated", self.row, self.items[weaker]
            )

    def suspects(self, typical: np.ndarray, reliability: np.ndarray) -> Iterator[Suspect]:
        """Both are [K]: the score of a class's right detections, and the share that it finds."""
        confidence = (self.scores / typical[self.labels]).clip(max=1)
        support, explains = self.support(confidence), _ramp(self.iou, _EXPLAINS)
        yield from self._duplicates(support)
        unexplained = confidence * (1 - explains.max(0, initial=0))
        for n in np.flatnonzero(~self.crowd & (support < 1 - _LOWEST_SCORE)).tolist():
            by_others = np.delete(explains * self.same, n, 0).max(0, initial=0)
            free = confidence * (1 - by_others)
            rivals = free * ~self.same[n] * _ramp(self.iou[n], _AGREES)
            nearby = free * self.same[n] * (self.iou[n] >= _TOUCHES) * (self.iou[n] < _AGREES[1])
            evidence = np.maximum(rivals, nearby)
            doubt, strongest = 1 - support[n], evidence.max(initial=0)
            alone = reliability[self.truth[n]] * 0.8
            if strongest < 0.3:
                yield Suspect(float(doubt * alone), "spurious", self.row, self.items[n])
                continue
            best = int(evidence.argmax())
            kind: Kind = "misplaced" if self.same[n, best] else "misnamed"
            score = float(doubt * (1 - (1 - alone) * (1 - strongest)))
            unexplained[best] *= 1 - score  # one error, which is not to be listed twice
            seen = int(self.labels[best]), self.boxes[best].tolist()
            yield Suspect(score, kind, self.row, self.items[n], *seen)
        for n in np.flatnonzero(unexplained).tolist():
            seen = int(self.labels[n]), self.boxes[n].tolist()
            score = float(unexplained[n] * (1 + self.scores[n]) / 2 * reliability[self.labels[n]])
            yield Suspect(score, "missing", self.row, None, *seen)


def suspect_objects(index: Index, outputs: Mapping[int, list[Result]]) -> list[Suspect]:
    """The suspects among a detector's labels, the most suspect first."""
    images = [_Image(index, row, results) for row, results in outputs.items()]
    labels = np.concatenate([image.truth[~image.crowd] for image in images])
    scores = np.concatenate([image.support(image.scores)[~image.crowd] for image in images])
    typical, reliability = np.ones(len(index.classes)), np.full(len(index.classes), 0.5)
    for label in np.unique(labels).tolist():
        own = scores[labels == label]
        typical[label] = max(float(np.median(own)), 0.2)
        reliability[label] = (own / typical[label]).clip(max=1).mean()
    return _ranked(each for image in images for each in image.suspects(typical, reliability))


def suspect_classes(index: Index, outputs: Mapping[int, Sequence[Any]]) -> list[Suspect]:
    """The suspects among a classifier's labels, by how far another class leads the given one."""
    suspects = []
    for row, (labels, scores) in outputs.items():
        probabilities = dict(zip(labels, scores, strict=True))
        own = probabilities.pop(int(index.labels[row]), 0.0)
        rival = max(probabilities, key=probabilities.__getitem__)
        suspects.append(Suspect((1 + probabilities[rival] - own) / 2, "misnamed", row, row, rival))
    return _ranked(suspects)


def _ranked(suspects: Iterable[Suspect]) -> list[Suspect]:
    return sorted((s for s in suspects if s.score >= _LOWEST_SCORE), key=lambda s: -s.score)
