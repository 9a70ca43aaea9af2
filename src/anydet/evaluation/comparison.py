"""The difference between two models' scores on the same images, with its interval."""

from typing import Any, Literal, NamedTuple

import numpy as np

from anydet.evaluation.bootstrap import draw_weights, interval
from anydet.evaluation.evaluator import Evaluator

FEWEST_IMAGES = 20  # the resamples of fewer vary too little, and those of one not at all


class Difference(NamedTuple):
    """Two scores, the second less the first, and the 95% interval of that difference.

    `unrelated_images` counts the images with objects, and related ones once. Below `FEWEST_IMAGES`
    there is no interval.
    """

    first: float
    second: float
    difference: float
    low: float | None
    high: float | None
    unrelated_images: int

    @property
    def interval(self) -> tuple[float, float] | None:
        """Both of its ends."""
        return None if self.low is None or self.high is None else (self.low, self.high)

    @property
    def verdict(self) -> Literal["better", "worse", "undecided"]:
        """The second model beside the first, in a word."""
        if self.low is None or self.high is None or self.low <= 0 <= self.high:
            return "undecided"
        return "better" if self.low > 0 else "worse"

    def as_dict(self) -> dict[str, Any]:
        """The figures and the verdict."""
        return self._asdict() | {"verdict": self.verdict}


def _difference(
    first: np.ndarray, second: np.ndarray, images: int, together: int = 1
) -> Difference | None:
    change = second - first
    if np.isnan(change[0]):
        return None
    low, high = interval(change, together) if images >= FEWEST_IMAGES else (None, None)
    return Difference(float(first[0]), float(second[0]), float(change[0]), low, high, images)


def paired_difference(
    first: Evaluator, second: Evaluator, metric: str
) -> tuple[Difference | None, dict[str, Difference]]:
    """Overall, and for each class that has objects. Both sides are scored on each resample.

    What makes an image hard for both then cancels, so the interval is much narrower than the two
    scores' own. The classes' intervals hold together, so that many classes bring no more verdicts
    by chance than one does.
    """
    index, groups = first.index, first.groups
    weights = draw_weights(range(len(index)), len(index), groups)
    before, after = first.resampled(metric, weights), second.resampled(metric, weights)
    shown = np.stack((index.labels, groups[index.image_of_object]))
    pairs = np.unique(shown[:, ~index.crowd & ~index.difficult], axis=1)
    images = np.bincount(pairs[0], minlength=len(index.classes)).tolist()
    judged = sum(count >= FEWEST_IMAGES for count in images)
    labels, classes = {name: n for n, name in enumerate(second.index.classes.names)}, {}
    for label, name in enumerate(index.classes.names):
        if name in labels:
            sides = before.by_class[:, label], after.by_class[:, labels[name]]
            if own := _difference(*sides, images[label], judged):
                classes[name] = own
    return _difference(before.overall, after.overall, len(np.unique(pairs[1]))), classes
