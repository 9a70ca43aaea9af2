"""How far a model can be believed where it contradicts a label, by how often it agrees elsewhere.

Each share leaves out the one case that is in question, which is a disagreement by definition.
"""

from typing import NamedTuple

import numpy as np

FEWEST_LABELS = 20
LEAST_AGREEMENT = 0.75
_FEWEST_CASES = 10  # a share of fewer is taken as if the missing ones were wrong
_NEIGHBOURS = 30  # a precision is measured on at least so many predictions, if there are as many


class Reliability(NamedTuple):
    """A model's measured agreement with the labels of K classes, in D predictions."""

    precision: np.ndarray  # [D] that of the class's predictions with about this score
    recall: np.ndarray  # [K] the share of the class's labels that its best predictions find
    agreement: float | None  # that share over all classes
    weakness: str | None  # why none of its contradictions can be called likely, if so


UNPROVEN = Reliability(np.zeros(0), np.zeros(0), None, "it has no unseen labels to prove itself on")


def _share(right: np.ndarray, cases: np.ndarray) -> np.ndarray:
    return ((right + 0.5) / (np.maximum(cases - 1, _FEWEST_CASES) + 0.5)).clip(max=1)


def _local_precision(scores: np.ndarray, right: np.ndarray, labels: int) -> np.ndarray:
    """[n] for a class's falling `scores`: the precision of each with those just above it."""
    width = min(max(_NEIGHBOURS, labels // 10), labels)
    ends = np.searchsorted(-scores, -scores, "right").clip(min=width).clip(max=len(scores))
    starts = np.minimum(np.searchsorted(-scores, -scores), ends - width).clip(min=0)
    running = np.concatenate(([0], right.cumsum()))
    return _share(running[ends] - running[starts], ends - starts)


def measure(
    labels: np.ndarray,
    scores: np.ndarray,
    right: np.ndarray,
    counts: np.ndarray,
    without_looking: float = 0.0,
) -> Reliability:
    """The reliability of predictions with these `labels` and `scores`, some `right`; each [D].

    Args:
        counts: [K] the labels of each class. As many of its predictions count as its best
        without_looking: the agreement that a constant answer would reach
    """
    precision, found = np.zeros(len(labels)), np.zeros(len(counts))
    order = np.lexsort((right, -scores, labels))
    ends = np.bincount(labels, minlength=len(counts)).cumsum()
    for label, own in enumerate(np.split(order, ends[:-1])):
        precision[own] = _local_precision(scores[own], right[own], counts[label])
        found[label] = right[own[: counts[label] + 1]].sum()
    agreement, weakness = float(found.sum() / max(counts.sum(), 1)), None
    if counts.sum() < FEWEST_LABELS:
        weakness = (
            f"it has only {counts.sum()} labels to prove itself on, and needs {FEWEST_LABELS}"
        )
    elif agreement < LEAST_AGREEMENT:
        weakness = f"it agrees with {agreement:.0%} of the labels, and needs {LEAST_AGREEMENT:.0%}"
    elif agreement <= without_looking:
        weakness = "it agrees with no more labels than it would by always naming the largest class"
    return Reliability(precision, _share(found, counts), agreement, weakness)
