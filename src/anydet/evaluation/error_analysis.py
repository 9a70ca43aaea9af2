"""Why AP is not higher: errors by kind, by class and by image, at an IoU of 0.5."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from anydet.datasets.index import Index
from anydet_runtime.outputs.coco_results import Result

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


def analyse(matched: Any, results: list[Result], index: Index) -> Analysis:
    """`matched` is hotcoco's evaluation of `results`, which it numbers from 1."""
    report = matched.image_diagnostics(iou_thr=0.5)
    counted = sorted(
        (n for n, status in report["dt_status"].items() if status in ("tp", "fp")),
        key=lambda n: -results[n - 1]["score"],
    )
    scores, rows, labels = (
        np.array([results[n - 1][key] for n in counted])
        for key in ("score", "image_id", "category_id")
    )
    hits = np.array([report["dt_status"][n] == "tp" for n in counted], bool)
    objects = np.array(list(report["gt_status"]), int) - 1

    last_of_score = np.flatnonzero(np.diff(scores, append=-np.inf))
    f1 = (2 * hits.cumsum() / (np.arange(1, len(hits) + 1) + len(objects)))[last_of_score]
    kept = last_of_score[f1.argmax()] + 1 if len(f1) else 0
    threshold = float(scores[kept - 1]) if kept else None

    def counts(of_found: np.ndarray, of_objects: np.ndarray, size: int) -> np.ndarray:
        found = of_found[:kept].astype(int) - 1
        right, wrong = (np.bincount(found[x], minlength=size) for x in (hits[:kept], ~hits[:kept]))
        return np.stack((right, wrong, np.bincount(of_objects[objects], minlength=size) - right), 1)

    lost = matched.tide_errors()["delta_ap"]
    return Analysis(
        {name: max(float(lost[kind]), 0.0) for kind, name in _KINDS.items()},
        scores[last_of_score],
        f1,
        threshold,
        counts(labels, index.labels, len(index.classes)),
        counts(rows, index.image_of_object, len(index)),
        np.asarray(matched.confusion_matrix(min_score=threshold)["matrix"], int),
    )
