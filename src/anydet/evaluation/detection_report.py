"""The tables and plots of a detector's report."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from anydet.evaluation.coco_scores import Scores
from anydet.evaluation.error_analysis import Analysis
from anydet.evaluation.names import metric_safe
from anydet.evaluation.report_files import figure, shortened, write_csv

_DRAWN_CLASSES = 10
_TITLES = {"bbox": "Boxes", "segm": "Masks"}


def write_class_table(path: Path, names: Sequence[str], scores: Scores, analysis: Analysis) -> None:
    kinds = [kind for kind in _TITLES if f"{kind}/AP" in scores]
    rows = []
    for name, safe, (hits, false, missed) in zip(
        names, metric_safe(names), analysis.by_class.tolist(), strict=True
    ):
        shares = [hits / total if total else None for total in (hits + false, hits + missed)]
        figures = [*(scores[f"{kind}/class_AP/{safe}"] for kind in kinds), *shares]
        rounded = [value if value is None else round(value, 4) for value in figures]
        rows.append([name, hits + missed, *rounded, false, missed])
    header = ["class", "objects", *(f"{kind} AP" for kind in kinds), "precision", "recall"]
    write_csv(path, [*header, "false detections", "missed"], rows)


def write_curves(
    path: Path, names: Sequence[str], matched: Mapping[str, Any], analysis: Analysis
) -> None:
    """Precision over recall per kind, with the commonest classes, and F1 over the threshold."""
    objects, recall = analysis.by_class[:, [0, 2]].sum(1), np.linspace(0, 1, 101)
    shown = [n for n in np.argsort(-objects, kind="stable")[:_DRAWN_CLASSES] if objects[n]]
    with figure(path, (4.6 * (len(matched) + 1), 4.2)) as drawing:
        *panels, last = drawing.subplots(1, len(matched) + 1)
        for axes, (kind, evaluation) in zip(panels, matched.items(), strict=True):
            precision = np.asarray(evaluation.eval["precision"])[..., 0, -1]  # [IoU, recall, class]
            curves = {
                f"{shortened(names[n])}, IoU 0.5": precision[0, :, n]
                for n in shown
                if len(shown) > 1
            }
            lines = [axes.plot(recall, curve, linewidth=1)[0] for curve in curves.values()]
            if (scored := precision[0, 0] > -1).any():
                for step, style in ((0, "k-"), (5, "k--")):
                    lines += axes.plot(
                        recall, precision[step][:, scored].mean(1), style, linewidth=2
                    )
                axes.legend(lines, [*curves, "mean, IoU 0.5", "mean, IoU 0.75"], fontsize=7)
            axes.set(
                title=_TITLES[kind],
                xlabel="Recall",
                ylabel="Precision",
                xlim=(0, 1),
                ylim=(0, 1.02),
            )
        step = len(analysis.f1) // 2000 + 1
        last.plot(analysis.thresholds[::step], analysis.f1[::step])
        best = "Nothing was detected"
        if analysis.threshold is not None:
            last.axvline(analysis.threshold, color="grey", linestyle=":")
            best = f"Best F1 is {analysis.f1.max():.2f}, from a score of {analysis.threshold:.2f}"
        last.set(title=best, xlabel="Score threshold", ylabel="F1", xlim=(0, 1), ylim=(0, 1.02))


def write_errors(path: Path, kind: str, analysis: Analysis) -> None:
    with figure(path, (6.4, 3)) as drawing:
        axes, names = drawing.subplots(), [name.replace("_", " ") for name in analysis.lost_ap]
        axes.bar_label(axes.barh(names, list(analysis.lost_ap.values())), fmt="%.3f", padding=3)
        axes.set(title=f"{_TITLES[kind]}: AP50 lost to each kind of error", ylim=(5.6, -0.6))
        axes.set_xlim(0, 1.2 * max(0.01, *analysis.lost_ap.values()))
