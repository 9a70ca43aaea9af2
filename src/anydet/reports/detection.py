"""A detector's report: tables, curves and pictures that explain its score."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from anydet.evaluation.coco_scores import IouType, Scores
from anydet.evaluation.detection import DetectionEvaluator
from anydet.evaluation.error_analysis import Analysis, analyse
from anydet.evaluation.names import metric_safe
from anydet.evaluation.thresholds import precision_and_recall
from anydet.reports.confusion import write_confusion
from anydet.reports.files import figure, write_csv
from anydet.reports.side_by_side import detection_sheet, predicted_picture
from anydet_runtime.pictures.drawing import sheet, shortened

_DRAWN_CLASSES = 10


def _write_class_table(
    path: Path, names: Sequence[str], kinds: Sequence[str], scores: Scores, analysis: Analysis
) -> None:
    rows = []
    for name, safe, (hits, false, missed) in zip(
        names, metric_safe(names), analysis.by_class.tolist(), strict=True
    ):
        shares = precision_and_recall(hits, false, missed)
        figures = [*(scores[f"{kind}/class_AP/{safe}"] for kind in kinds), *shares]
        rounded = [value if value is None else round(value, 4) for value in figures]
        rows.append([name, hits + missed, *rounded, false, missed])
    header = ["class", "objects", *(f"{kind} AP" for kind in kinds), "precision", "recall"]
    write_csv(path, [*header, "false detections", "missed"], rows)


def _write_curves(
    path: Path, names: Sequence[str], matched: Mapping[IouType, Any], analysis: Analysis
) -> None:
    """Precision over recall per kind, with the commonest classes, and F1 over the threshold."""
    objects, recall = analysis.by_class[:, [0, 2]].sum(1), np.linspace(0, 1, 101)
    shown = [n for n in np.argsort(-objects, kind="stable")[:_DRAWN_CLASSES] if objects[n]]
    with figure(path, (4.6 * (len(matched) + 1), 4.2)) as drawing:
        *panels, last = drawing.subplots(1, len(matched) + 1)
        for axes, (kind, evaluation) in zip(panels, matched.items(), strict=True):
            precision = np.asarray(evaluation.eval["precision"])[..., 0, -1]  # [IoU, recall, class]
            curves = {
                f"{shortened(names[n])}, {kind.measure} 0.5": precision[0, :, n]
                for n in shown
                if len(shown) > 1
            }
            lines = [axes.plot(recall, curve, linewidth=1)[0] for curve in curves.values()]
            if (scored := precision[0, 0] > -1).any():
                for step, style in ((0, "k-"), (5, "k--")):
                    lines += axes.plot(
                        recall, precision[step][:, scored].mean(1), style, linewidth=2
                    )
                means = (f"mean, {kind.measure} {level}" for level in (0.5, 0.75))
                axes.legend(lines, [*curves, *means], fontsize=7)
            axes.set(
                title=kind.title,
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


def _write_errors(path: Path, kind: IouType, analysis: Analysis) -> None:
    with figure(path, (6.4, 3)) as drawing:
        axes, names = drawing.subplots(), [name.replace("_", " ") for name in analysis.lost_ap]
        axes.bar_label(axes.barh(names, list(analysis.lost_ap.values())), fmt="%.3f", padding=3)
        axes.set(title=f"{kind.title}: AP50 lost to each kind of error", ylim=(5.6, -0.6))
        axes.set_xlim(0, 1.2 * max(0.01, *analysis.lost_ap.values()))


def _write_images(folder: Path, evaluator: DetectionEvaluator, analysis: Analysis) -> None:
    index, mistakes = evaluator.index, analysis.by_image[:, 1:]
    worst = np.argsort(-mistakes.sum(1), kind="stable")[: mistakes.any(1).sum()].tolist()
    rows = ([index.file(row), *analysis.by_image[row].tolist()] for row in worst)
    write_csv(folder / "worst_images.csv", ("file", "found", "false", "missed"), rows)
    for name, shown in (("predictions", evaluator.sample()), ("worst_images", worst[:8])):
        if shown and evaluator.has_images:
            picture = detection_sheet(evaluator, shown, analysis.threshold or 0.5)
            picture.save(folder / f"{name}.jpg", quality=88)


def draw_outputs(evaluator: DetectionEvaluator, rows: list[int]) -> Image.Image:
    """A sheet of some images' detections beside the truth."""
    # A young model's scores are all low, and its pictures should still show something.
    best = max((result["score"] for row in rows for result in evaluator.outputs[row]), default=1)
    return detection_sheet(evaluator, rows, min(0.5, 0.6 * best))


def draw_changes(
    first: DetectionEvaluator, second: DetectionEvaluator, rows: list[int]
) -> Image.Image:
    """Each image twice, with each model's mistakes at its own best thresholds."""
    sides = []
    for title, evaluator in (("first", first), ("second", second)):
        index, point = evaluator.index, evaluator.operating_point()
        thresholds = point.thresholds.tolist() if point else [1.0] * len(index.classes)
        sides.append([predicted_picture(evaluator, n, thresholds, title) for n in rows])
    return sheet([picture for pair in zip(*sides, strict=True) for picture in pair], 4)


def write_report(evaluator: DetectionEvaluator, folder: Path) -> Scores:
    """Write the report's files, and return its further figures."""
    matched, kind = evaluator.matched("hotcoco"), evaluator.kinds[-1]
    names = evaluator.index.classes.names
    analysis = analyse(matched[kind], evaluator.matches(), evaluator.index)
    kinds = [each.name for each in matched]
    _write_class_table(folder / "classes.csv", names, kinds, evaluator.summary(matched), analysis)
    _write_curves(folder / "precision_recall.png", names, matched, analysis)
    _write_errors(folder / "errors.png", kind, analysis)
    confused = np.argwhere(analysis.confusion).tolist()
    pairs = {(truth, said): int(analysis.confusion[truth, said]) for truth, said in confused}
    write_confusion(folder, (*names, "(background)"), pairs)
    _write_images(folder, evaluator, analysis)
    return {f"report/{name}": value for name, value in analysis.figures().items()}
