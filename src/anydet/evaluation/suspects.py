"""Ranking the labels that a model disagrees with.

A label is in doubt where no confident detection supports it, and what the model sees there instead
names the kind of error. That evidence is weighed by the model's measured reliability, so that a
class which it has not learnt does not fill the list.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from anydet.datasets.index import Index
from anydet.evaluation.box_pairs import overlapping
from anydet.evaluation.reliability import Reliability, measure
from anydet_runtime.outputs.coco_results import Result

Kind = Literal["missing", "spurious", "misplaced", "duplicated", "misnamed"]

_AGREES = 0.45, 0.7  # the IoUs over which a detection comes to support a label
_EXPLAINS = 0.3, 0.55  # those over which a label comes to account for a detection
_TOUCHES = 0.1  # the least IoU of a misplaced label with its object
_RIGHT, _DUPLICATE = 0.5, 0.8  # IoUs
_LEAST_EVIDENCE, _STRONG_EVIDENCE = 0.1, 0.5
# A model that seldom contradicts the labels has probably found an error where it does. Seeing
# nothing says less than seeing something else, so it takes a better record.
_TRUSTED, _TRUSTED_TO_SEE_NOTHING = 0.85, 0.95


class Suspect(NamedTuple):
    """A label that may be wrong, or an object that may lack one."""

    score: float  # from 0 to 1
    likely: bool  # the evidence is strong, and comes from a model that has proved reliable
    kind: Kind
    row: int
    item: int | None  # the label's number in the index; None if it is missing
    label: int | None = None  # the class that the model sees instead
    box: list[float] | None = None  # x, y, width, height; where the model sees the object


class Suspects(list[Suspect]):
    """Suspects, the most suspect first, with the `reliability` of the model that has named them."""

    def __init__(self, suspects: Iterable[Suspect], reliability: Reliability) -> None:
        super().__init__(sorted(suspects, key=lambda each: -each.score))
        self.reliability = reliability

    def judged_by(self, proven: Reliability, index: Index) -> "Suspects":
        """These suspects, of which only those stay likely that the `proven` reliability bears out.

        A model agrees too often with labels that it has trained on, so they prove nothing.
        """
        recall = {} if proven.weakness else dict(enumerate(proven.recall.tolist()))

        def holds(each: Suspect) -> bool:
            label = each.label if each.item is None else index.labels[each.item]
            return each.kind == "duplicated" or recall.get(label or 0, 0) >= _needed(each.kind)

        return Suspects((x._replace(likely=x.likely and holds(x)) for x in self), proven)


def _needed(kind: Kind) -> float:
    return _TRUSTED_TO_SEE_NOTHING if kind == "spurious" else _TRUSTED


def _ramp(iou: np.ndarray, span: tuple[float, float]) -> np.ndarray:
    return np.interp(iou, span, (0, 1))


def _largest(values: np.ndarray, owners: np.ndarray, count: int) -> np.ndarray:
    """[count] the largest of each owner's `values` [P], or 0."""
    largest = np.zeros(count)
    np.maximum.at(largest, owners, values)
    return largest


def _leads(values: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """[P] bool: one of each owner's `values` [P], its largest."""
    order, leads = np.lexsort((-values, owners)), np.zeros(len(values), bool)
    leads[order[np.diff(owners[order], prepend=-1) > 0]] = True
    return leads


class _Detections:
    """A split's D detections beside its O labels, and the P pairs of them that touch."""

    def __init__(self, index: Index, outputs: Mapping[int, list[Result]]) -> None:
        results = [each for own in outputs.values() for each in own]
        counts = np.array([len(own) for own in outputs.values()], int)
        self.index, self.rows = index, np.repeat(list(outputs), counts)
        self.boxes = np.array([each["bbox"] for each in results], float).reshape(-1, 4)
        self.labels = np.array([each["category_id"] - 1 for each in results], int)
        self.scores = np.array([each["score"] for each in results], float)
        self.objects = [index.objects(row) for row in outputs]
        self.judged = np.isin(index.image_of_object, list(outputs)) & ~index.crowd  # [O]
        numbers = np.split(np.arange(len(results)), counts.cumsum()[:-1])
        images = list(zip(numbers, self.objects, strict=True))
        pairs = overlapping(self.boxes, index.boxes, index.crowd, images, _TOUCHES)
        self.seen, self.items, self.iou = pairs  # each [P]
        self.same = self.labels[self.seen] == index.labels[self.items]
        self.reliability = self._measure()
        self.confidence = (self.scores / self._typical_scores()[self.labels]).clip(max=1)
        self.support = self._support(self.confidence)

    def _support(self, confidence: np.ndarray) -> np.ndarray:
        """[O] how strongly a detection of its own class agrees with each label."""
        agrees = _ramp(self.iou, _AGREES) * self.same * confidence[self.seen]
        return _largest(agrees, self.items, len(self.judged))

    def _typical_scores(self) -> np.ndarray:
        """[K] the median score of each class's right detections."""
        scores, labels = self._support(self.scores)[self.judged], self.index.labels[self.judged]
        typical = np.ones(len(self.index.classes))
        for label in np.unique(labels).tolist():
            typical[label] = max(float(np.median(scores[labels == label])), 0.2)
        return typical

    def _measure(self) -> Reliability:
        """A label's best detection is right, and one in a crowd is neither right nor wrong."""
        index, fits = self.index, self.same & (self.iou >= _RIGHT)
        in_crowd = index.crowd[self.items]
        best = _leads(self.scores[self.seen] * fits, self.items) & fits & ~in_crowd
        right, ignored = (
            _largest(flags, self.seen, len(self.scores)) > 0 for flags in (best, fits & in_crowd)
        )
        counts = np.bincount(index.labels[self.judged], minlength=len(index.classes))
        return measure(self.labels, np.where(ignored & ~right, 0, self.scores), right, counts)

    def _duplicated(self, rows: np.ndarray) -> Iterator[Suspect]:
        """These need no model, so they are likely whatever its reliability."""
        index, images = self.index, [(items, items) for items in self.objects]
        first, second, iou = overlapping(index.boxes, index.boxes, index.crowd, images, _DUPLICATE)
        twins = (first < second) & (index.labels[first] == index.labels[second])
        twins &= ~index.crowd[first] & ~index.crowd[second]
        weaker = np.where(self.support[second] <= self.support[first], second, first)
        for item, overlap in zip(weaker[twins].tolist(), iou[twins].tolist(), strict=True):
            yield Suspect(overlap, True, "duplicated", int(rows[item]), item)

    def _alternatives(self, explains: np.ndarray) -> np.ndarray:
        """[P] how strongly each pair's detection offers another class or place for its label."""
        own, count = explains * self.same, len(self.scores)
        is_best = _leads(own, self.seen)
        best, second = (_largest(x, self.seen, count)[self.seen] for x in (own, own * ~is_best))
        free = self.confidence[self.seen] * (1 - np.where(is_best, second, best))
        return free * np.where(self.same, self.iou < _AGREES[1], _ramp(self.iou, _AGREES))

    def _suspect(
        self, evidence: float, trust: float, kind: Kind, row: int, item: int | None, seen: int = -1
    ) -> Suspect:
        trusted = trust >= _needed(kind) and not self.reliability.weakness
        likely = evidence >= _STRONG_EVIDENCE and trusted
        suspect = Suspect(float(evidence * trust), bool(likely), kind, int(row), item)
        if seen < 0:
            return suspect
        return suspect._replace(label=int(self.labels[seen]), box=self.boxes[seen].tolist())

    def suspects(self) -> Iterator[Suspect]:
        """Every suspect, in no order."""
        truth, rows = self.index.labels, self.index.image_of_object
        precision, recall = self.reliability.precision, self.reliability.recall
        yield from self._duplicated(rows)
        explains = _ramp(self.iou, _EXPLAINS)
        unexplained = self.confidence * (1 - _largest(explains, self.seen, len(self.scores)))
        offers = self._alternatives(explains)
        best = np.flatnonzero(_leads(offers, self.items) & (offers >= 0.3))
        pair_of = dict(zip(self.items[best].tolist(), best.tolist(), strict=True))
        for item in np.flatnonzero(self.judged & (self.support < 1 - _LEAST_EVIDENCE)).tolist():
            doubt, trust = 1 - self.support[item], recall[truth[item]]
            if (pair := pair_of.get(item)) is None:
                yield self._suspect(0.8 * doubt, trust, "spurious", rows[item], item)
                continue
            seen, evidence = self.seen[pair], doubt * (0.8 + 0.2 * offers[pair])
            unexplained[seen] *= 1 - evidence  # one error, which is not to be listed twice
            kind: Kind = "misplaced" if self.same[pair] else "misnamed"
            yield self._suspect(evidence, min(trust, precision[seen]), kind, rows[item], item, seen)
        missing = unexplained * (1 + self.scores) / 2
        for seen in np.flatnonzero(missing >= _LEAST_EVIDENCE).tolist():
            trust = min(precision[seen], recall[self.labels[seen]])
            yield self._suspect(missing[seen], trust, "missing", self.rows[seen], None, seen)


def suspect_objects(index: Index, outputs: Mapping[int, list[Result]]) -> Suspects:
    """The suspects among a detector's labels."""
    detections = _Detections(index, outputs)
    return Suspects(detections.suspects(), detections.reliability)


def suspect_classes(index: Index, outputs: Mapping[int, Sequence[Any]]) -> Suspects:
    """The suspects among a classifier's labels, by how far another class leads the given one."""
    truth, rivals, leads = index.labels[list(outputs)], [], []
    for label, (labels, scores) in zip(truth.tolist(), outputs.values(), strict=True):
        probabilities = dict(zip(labels, scores, strict=True))
        own = probabilities.pop(label, 0.0)
        rivals.append(max(probabilities, key=probabilities.__getitem__))
        leads.append(probabilities[rivals[-1]] - own)
    lead, counts = np.array(leads), np.bincount(truth, minlength=len(index.classes))
    right, scores = lead < 0, np.array([scores[0] for _, scores in outputs.values()])
    answers = np.where(right, truth, rivals)
    reliability = measure(answers, scores, right, counts, counts.max() / len(truth))
    trust = np.minimum(reliability.precision, reliability.recall[truth])
    typical = np.median(-lead[right]) if right.any() else 1
    likely = (lead >= _STRONG_EVIDENCE * typical) & (trust >= _TRUSTED) & (not reliability.weakness)
    evidence = (1 + lead) / 2
    suspects = (
        Suspect(float(evidence[n] * trust[n]), bool(likely[n]), "misnamed", row, row, rivals[n])
        for n, row in enumerate(outputs)
        if evidence[n] >= _LEAST_EVIDENCE
    )
    return Suspects(suspects, reliability)
