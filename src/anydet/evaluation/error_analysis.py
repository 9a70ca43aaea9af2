"""Why AP is not higher: errors by kind, by class and by image, at an IoU of 0.5."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from anydet.datasets.index import Index
from anydet.evaluation.matches import Matches
from anydet.evaluation.thresholds import f1_curve

# TIDE's kinds (Bolya et al., 2020), under hotcoco's names.
_KINDS = {
    "Cls": "class",
    "Loc": "location",
    "Both": "class_and_location",
    "Dupe": "duplicate",
    "Bkg": "background",
    "Miss": "miss",
}


@dataclass(frozen=True)
class Analysis:
    """A detector's errors on one split."""

    lost_ap: dict[str, float]  # the AP50 that fixing one kind of error alone would add
    thresholds: np.ndarray  # [T] falling
    f1: np.ndarray  # [T]
    threshold: float | None  # with the best F1; the counts below are taken at it
    # Each holds hits, false detections and missed objects.
    by_class: np.ndarray  # [K, 3]
    by_image: np.ndarray  # [N, 3]
    confusion: np.ndarray  # [K + 1, K + 1], true by predicted; the last is the background

    def figures(self) -> dict[str, float | None]:
        """The report's figures for `metrics.json`."""
        best = {"best_f1": float(self.f1.max(initial=0)), "best_f1_threshold": self.threshold}
        return best | {f"lost_AP50/{kind}": value for kind, value in self.lost_ap.items()}


def analyse(matched: Any, matches: Matches, index: Index) -> Analysis:
    """`matched` is hotcoco's evaluation of the detections that `matches` has."""
    judged = ~matches.ignored[0]
    scores = matches.scores[judged]
    counts, f1 = f1_curve(scores, matches.hits[0][judged], len(matches.objects))
    thresholds = scores[counts - 1]
    threshold = float(thresholds[f1.argmax()]) if len(f1) else None
    kept = judged if threshold is None else judged & (matches.scores >= threshold)
    lost = matched.tide_errors()["delta_ap"]
    return Analysis(
        {name: max(float(lost[kind]), 0.0) for kind, name in _KINDS.items()},
        thresholds,
        f1,
        threshold,
        *matches.tally(kept, index),
        np.asarray(matched.confusion_matrix(min_score=threshold)["matrix"], int),
    )
