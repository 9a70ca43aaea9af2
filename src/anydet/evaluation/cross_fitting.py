"""Precision and recall at thresholds that were fitted on other images.

A threshold is chosen to suit its own images, so it does better on them than on new ones.
"""

import numpy as np

from anydet.datasets.index import Index
from anydet.evaluation.matches import Matches
from anydet.evaluation.thresholds import fit_rule, outcome
from anydet_runtime.counting import CountRule

_PARTS = 5


def cross_fitted(matches: Matches, index: Index, groups: np.ndarray) -> np.ndarray | None:
    """[K, 3] hits, false detections and missed objects. None if all images are related.

    Each part of the images is counted by the best rule for the other parts. Images with one number
    in `groups` [N] stay in one part.
    """
    parts = groups % _PARTS
    if len(used := np.unique(parts[matches.images])) < 2:
        return None
    counts_nothing = CountRule((np.inf,) * len(index.classes))
    total = np.zeros((len(index.classes), 3), int)
    for part in used:
        rule = fit_rule(matches.of_images(parts != part, index), index) or counts_nothing
        total += outcome(matches.of_images(parts == part, index), index, rule)[0]
    return total
