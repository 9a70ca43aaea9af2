"""The difference between two models' scores on the same images, with its interval."""

from typing import Any, NamedTuple

import numpy as np

from anydet.evaluation.bootstrap import draw_weights, interval
from anydet.evaluation.evaluator import Evaluator


class Difference(NamedTuple):
    """Two scores, the second less the first, and the 95% interval of that difference."""

    first: float
    second: float
    difference: float
    low: float
    high: float

    @property
    def verdict(self) -> str:
        """The second model beside the first, in a word."""
        if self.low > 0:
            return "better"
        return "worse" if self.high < 0 else "undecided"

    def as_dict(self) -> dict[str, Any]:
        """The figures and the verdict."""
        return self._asdict() | {"verdict": self.verdict}


def _difference(first: np.ndarray, second: np.ndarray) -> Difference | None:
    low, high = interval(second - first)
    if low is None or high is None:
        return None
    return Difference(float(first[0]), float(second[0]), float(second[0] - first[0]), low, high)


def paired_difference(
    first: Evaluator, second: Evaluator, metric: str
) -> tuple[Difference | None, dict[str, Difference]]:
    """Overall, and for each class that has objects. Both sides are scored on each resample.

    What makes an image hard for both then cancels, so the interval is much narrower than the two
    scores' own.
    """
    weights = draw_weights(range(len(first.index)), len(first.index))
    before, after = first.resampled(metric, weights), second.resampled(metric, weights)
    labels, classes = {name: n for n, name in enumerate(second.index.classes.names)}, {}
    for label, name in enumerate(first.index.classes.names):
        if name in labels and (
            own := _difference(before.by_class[:, label], after.by_class[:, labels[name]])
        ):
            classes[name] = own
    return _difference(before.overall, after.overall), classes
