"""The score from which a detection of each class counts as an object, and what that gives."""

from typing import NamedTuple

import numpy as np

from anydet.data.index import Index
from anydet.evaluation.matches import Matches

FEWEST_OBJECTS = 10  # a class with fewer takes the threshold of all classes together
_SAME_F1 = 0.01, 0.03  # the least and the most that is put down to chance


class OperatingPoint(NamedTuple):
    """A threshold for each of K classes, and the outcome at an IoU of 0.5."""

    thresholds: np.ndarray  # [K]
    is_own: np.ndarray  # [K] bool: false where the class has the threshold of all classes
    by_class: np.ndarray  # [K, 3] hits, false detections and missed objects
    by_image: np.ndarray  # [N, 3] the same


def precision_and_recall(hits: int, false: int, missed: int) -> tuple[float | None, float | None]:
    """Either is None where it is undefined."""
    return hits / (hits + false) if hits + false else None, hits / (
        hits + missed
    ) if hits + missed else None


def best_threshold(scores: np.ndarray, hits: np.ndarray, objects: int) -> float | None:
    """The threshold with the best F1, for falling `scores` [D]. None if nothing is ever right.

    F1 is flat near its peak, where chance decides the order. So of the thresholds that come within
    a standard error of it, this takes the one whose number of detections is nearest to the truth.
    """
    if not hits.any():
        return None
    kept = np.flatnonzero(np.diff(scores, append=-np.inf)) + 1  # equal scores go together
    f1 = 2 * hits.cumsum()[kept - 1] / (kept + objects)
    error = np.sqrt(f1.max() * (1 - f1.max()) / objects)
    kept = kept[f1 >= f1.max() - np.clip(error, *_SAME_F1)]
    count = kept[np.abs(kept - objects).argmin()]
    # Halfway to the next score, so that an export's rounding changes nothing.
    return float(scores[count - 1 : count + 1].mean() if count < len(scores) else scores[-1] * 0.99)


def operating_point(matches: Matches, index: Index) -> OperatingPoint | None:
    """Each class's best threshold on these images, or None if no detection is right."""
    fields = matches.scores, matches.hits[0], matches.labels, matches.rows
    scores, hits, labels, rows = (field[~matches.ignored[0]] for field in fields)
    overall = best_threshold(scores, hits, len(matches.objects))
    if overall is None:
        return None
    classes, true_labels = len(index.classes), index.labels[matches.objects]
    thresholds, is_own = np.full(classes, overall), np.zeros(classes, bool)
    for label, objects in enumerate(np.bincount(true_labels).tolist()):
        chosen = labels == label
        if objects >= FEWEST_OBJECTS and (
            own := best_threshold(scores[chosen], hits[chosen], objects)
        ):
            thresholds[label], is_own[label] = own, True
    kept = scores >= thresholds[labels]

    def counts(of_found: np.ndarray, of_objects: np.ndarray, size: int) -> np.ndarray:
        right, wrong = (np.bincount(of_found[kept & x], minlength=size) for x in (hits, ~hits))
        return np.stack((right, wrong, np.bincount(of_objects, minlength=size) - right), 1)

    by_image = counts(rows, index.image_of_object[matches.objects], len(index))
    return OperatingPoint(thresholds, is_own, counts(labels, true_labels, classes), by_image)
