"""The score from which a detection of each class counts as an object, and what that gives."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from anydet.datasets.index import Index
from anydet.evaluation.matches import Matches
from anydet_runtime.counting import (
    ALIKE_IOU,
    APART_IOU,
    DISTINCT_IOU,
    CountRecord,
    CountRule,
    Overlaps,
    PairIous,
    originals_of,
    overlaps_of,
    repeats_among,
)

# A class with fewer takes the threshold of all classes together. The objects of one image share
# their light and their scale, so they are little more evidence than one of them.
FEWEST_IMAGES = 10
_SAME_F1 = 0.01, 0.03  # the least and the most that is put down to chance
_WORTHWHILE_F1 = 0.005  # the gain for which boxes that overlap little are taken for one object
_PARTS = 5  # of the images, in cross-fitting

Pair = tuple[int, int]  # of labels


class OperatingPoint(NamedTuple):
    """A threshold for each of K classes, and the outcome at an IoU of 0.5."""

    rule: CountRule
    is_own: np.ndarray  # [K] bool: false where the class has the threshold of all classes
    by_class: np.ndarray  # [K, 3] hits, false detections and missed objects
    by_image: np.ndarray  # [N, 3] the same
    record: CountRecord

    @property
    def thresholds(self) -> np.ndarray:
        """[K]."""
        return np.array(self.rule.thresholds)

    @property
    def threshold_images(self) -> np.ndarray:
        """[K] the images with objects that each threshold rests on."""
        return np.array(self.record.threshold_images)


def precision_and_recall(hits: int, false: int, missed: int) -> tuple[float | None, float | None]:
    """Either is None where it is undefined."""
    found, objects = hits + false, hits + missed
    return hits / found if found else None, hits / objects if objects else None


def f1_curve(scores: np.ndarray, hits: np.ndarray, objects: int) -> tuple[np.ndarray, np.ndarray]:
    """Each number of detections that a threshold can keep of falling `scores` [D], and its F1."""
    kept = np.flatnonzero(np.diff(scores, append=-np.inf)) + 1  # equal scores go together
    return kept, 2 * hits.cumsum()[kept - 1] / (kept + objects)


def best_threshold(scores: np.ndarray, hits: np.ndarray, objects: int) -> float | None:
    """The threshold with the best F1, for falling `scores` [D]. None if nothing is ever right.

    F1 is flat near its peak, where chance decides the order. So of the thresholds that come within
    a standard error of it, this takes the one whose number of detections is nearest to the truth.
    """
    if not hits.any():
        return None
    kept, f1 = f1_curve(scores, hits, objects)
    error = np.sqrt(f1.max() * (1 - f1.max()) / objects)
    kept = kept[f1 >= f1.max() - np.clip(error, *_SAME_F1)]
    count = kept[np.abs(kept - objects).argmin()]
    # Halfway to the next score, or to 0, so that a slightly harder image counts the same.
    return float(np.append(scores, 0)[count - 1 : count + 1].mean())


def _overlaps(matches: Matches) -> Overlaps:
    starts, sides = matches.boxes[:2], matches.boxes[2:]
    return overlaps_of(np.concatenate((starts, starts + sides)).T, matches.rows)


def _class_pairs(matches: Matches, overlaps: Overlaps, chosen: np.ndarray) -> Counter[Pair]:
    """How many of the `chosen` [P] overlaps each pair of classes has."""
    first, second = np.sort([matches.labels[side[chosen]] for side in overlaps[:2]], 0).tolist()
    return Counter(zip(first, second, strict=True))


def _candidate_ious(matches: Matches, overlaps: Overlaps, threshold: float) -> list[PairIous]:
    """A cautious and a bold answer to which overlapping detections are one object.

    A car is also reported as a van, while a rider really covers a bicycle. The bold answer also
    joins boxes that overlap little, for the classes whose objects have never been found so close.
    """
    objects = matches.hits[0][np.stack(overlaps[:2])].sum(0)
    sure, close = matches.scores[overlaps.worse] >= threshold, overlaps.ious > ALIKE_IOU
    one, two = (_class_pairs(matches, overlaps, sure & close & (objects == n)) for n in (1, 2))
    cautious = {pair: ALIKE_IOU if one[pair] > two[pair] else DISTINCT_IOU for pair in one | two}
    repeated = _class_pairs(matches, overlaps, sure & (objects < 2)).keys()
    apart = repeated - _class_pairs(matches, overlaps, objects == 2).keys()
    bold = cautious | dict.fromkeys(apart, APART_IOU)
    return [tuple((*pair, ious[pair]) for pair in sorted(ious)) for ious in (cautious, bold)]


class _Merged(NamedTuple):
    """The detections that stand for an object each, best first.

    One that has the wrong class, or a poor shape, takes over the hit of a detection that it stands
    for. The object is there, and a threshold that drops it would only lower the count.
    """

    same_object_ious: PairIous
    scores: np.ndarray  # [D]
    labels: np.ndarray  # [D]
    hits: np.ndarray  # [D] bool
    objects: np.ndarray  # [K] those that are found as each class, and those of it that are missed

    @property
    def best_f1(self) -> float:
        return f1_curve(self.scores, self.hits, self.objects.sum())[1].max(initial=0)


def _merged(matches: Matches, index: Index, overlaps: Overlaps, ious: PairIous) -> _Merged:
    originals, labels = originals_of(overlaps, matches.labels, ious), matches.labels
    hits = np.zeros(len(labels), bool)
    hits[originals[matches.hits[0]]] = True
    kept = (originals == np.arange(len(labels))) & ~matches.ignored[0]
    donors = matches.hits[0] & ~matches.hits[0][originals]
    labelled, taken, given = (
        np.bincount(each, minlength=len(index.classes))
        for each in (index.labels[matches.objects], labels[hits & ~matches.hits[0]], labels[donors])
    )
    objects = labelled + taken - given
    return _Merged(ious, matches.scores[kept], labels[kept], hits[kept], objects)


def _images_by_class(matches: Matches, index: Index) -> np.ndarray:
    """[K] how many images hold objects of each class."""
    places = np.stack((index.labels, index.image_of_object))[:, matches.objects]
    return np.bincount(np.unique(places, axis=1)[0], minlength=len(index.classes))


def _fit(matches: Matches, index: Index, overlaps: Overlaps) -> tuple[CountRule, np.ndarray] | None:
    """The best rule, and [K] whether each class has a threshold of its own."""
    judged = ~matches.ignored[0]
    rough = best_threshold(matches.scores[judged], matches.hits[0][judged], len(matches.objects))
    if rough is None:
        return None
    answers = _candidate_ious(matches, overlaps, rough)
    cautious, bold = (_merged(matches, index, overlaps, ious) for ious in answers)
    found = bold if bold.best_f1 > cautious.best_f1 + _WORTHWHILE_F1 else cautious
    overall = best_threshold(found.scores, found.hits, found.objects.sum()) or rough
    thresholds, is_own = np.full(len(index.classes), overall), np.zeros(len(index.classes), bool)
    for label in np.flatnonzero(_images_by_class(matches, index) >= FEWEST_IMAGES):
        chosen = found.labels == label
        if own := best_threshold(found.scores[chosen], found.hits[chosen], found.objects[label]):
            thresholds[label], is_own[label] = own, True
    return CountRule(tuple(thresholds.tolist()), found.same_object_ious), is_own


def outcome(
    matches: Matches, index: Index, rule: CountRule, overlaps: Overlaps | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The hits, false detections and missed objects of a rule: [K, 3] by class, [N, 3] by image."""
    kept = rule.reached(matches.scores, matches.labels) & ~matches.ignored[0]
    kept &= ~repeats_among(overlaps or _overlaps(matches), matches.labels, rule.same_object_ious)
    return matches.tally(kept, index)


def operating_point(matches: Matches, index: Index) -> OperatingPoint | None:
    """Each class's best threshold on these images, or None if no detection is right."""
    overlaps = _overlaps(matches)
    if not (fitted := _fit(matches, index, overlaps)):
        return None
    rule, is_own = fitted
    by_class, by_image = outcome(matches, index, rule, overlaps)
    hits, false, missed = by_image[matches.images].T
    objects, counted = hits + missed, hits + false
    rests_on = np.where(is_own, _images_by_class(matches, index), np.count_nonzero(objects))
    record = CountRecord(
        images=len(objects),
        objects=int(objects.sum()),
        counted=int(counted.sum()),
        error_per_image=float(np.abs(counted - objects).mean()),
        most_objects=int(objects.max()),
        threshold_images=tuple(rests_on.tolist()),
        same_object_ious=rule.same_object_ious,
    )
    return OperatingPoint(rule, is_own, by_class, by_image, record)


def cross_fitted(matches: Matches, index: Index, groups: np.ndarray) -> np.ndarray | None:
    """[K, 3] hits, false detections and missed objects. None if all images are related.

    A threshold is chosen to suit its own images, so it does better on them than on new ones. Here
    each part of the images is counted by the best rule for the other parts. Images with one number
    in `groups` [N] stay in one part.
    """
    parts = groups % _PARTS
    if len(used := np.unique(parts[matches.images])) < 2:
        return None
    counts_nothing = CountRule((np.inf,) * len(index.classes))
    total = np.zeros((len(index.classes), 3), int)
    for part in used:
        others = matches.of_images(parts != part, index)
        fitted = _fit(others, index, _overlaps(others))
        rule = fitted[0] if fitted else counts_nothing
        total += outcome(matches.of_images(parts == part, index), index, rule)[0]
    return total
