"""Sheets of validation images, with the truth beside what the model said."""

from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image

from anydet.datasets.images import read_image
from anydet.datasets.index import Index
from anydet.evaluation.classification import ClassificationEvaluator
from anydet.evaluation.coco_scores import IouType
from anydet.evaluation.detection import DetectionEvaluator
from anydet.evaluation.matches import match
from anydet.reports.data_pictures import truth_picture
from anydet_runtime.outputs.coco_results import Result
from anydet_runtime.pictures.drawing import TILE, Mark, draw, scored_name, sheet, shortened


def _predicted_marks(
    index: Index, row: int, results: list[Result], thresholds: Sequence[float], kind: IouType
) -> list[Mark]:
    """An image's detections, each found or false, and the objects that they have missed."""
    kept = [each for each in results if each["score"] >= thresholds[each["category_id"] - 1]]
    matches = match(index, [row], kept, kind, max(len(kept), 1))
    marks, names = [], index.classes.names
    for number, hit, ignored in zip(
        matches.numbers, matches.hits[0], matches.ignored[0], strict=True
    ):
        result, label = kept[number], kept[number]["category_id"] - 1
        text = scored_name(names[label], result["score"])
        if hit or ignored:
            marks.append(Mark(result["bbox"], label, text, result, "found"))
        else:
            marks.append(Mark(result["bbox"], label, f"false: {text}", result, "false"))
    for item in np.setdiff1d(matches.objects, matches.items).tolist():
        label = int(index.labels[item])
        text = f"missed: {shortened(names[label])}"
        marks.append(Mark(index.boxes[item].tolist(), label, text, verdict="missed"))
    return sorted(marks, key=lambda mark: mark.verdict == "found")  # mistakes get captions first


def predicted_picture(
    evaluator: DetectionEvaluator, row: int, thresholds: Sequence[float], title: str
) -> Image.Image:
    """An image with the detections that reach their classes' `thresholds`, and their mistakes."""
    index = evaluator.index
    marks = _predicted_marks(index, row, evaluator.outputs[row], thresholds, evaluator.kinds[-1])
    false, missed = (sum(m.verdict == verdict for m in marks) for verdict in ("false", "missed"))
    lines = [f"{title}: {false} false (red), {missed} missed (yellow)"]
    image, sides = read_image(index, row, (TILE, TILE)), (TILE, TILE)
    return draw(image, marks, lines, index.size(row), sides, skeleton=index.classes.skeleton)


def detection_sheet(
    evaluator: DetectionEvaluator, rows: Iterable[int], threshold: float
) -> Image.Image:
    """Each image of `rows` twice: with its labels, and with its detections."""
    pictures, thresholds = [], [threshold] * len(evaluator.index.classes)
    for row in rows:
        predicted = predicted_picture(evaluator, row, thresholds, f"from {threshold:.2f}")
        pictures += [truth_picture(evaluator.index, row), predicted]
    return sheet(pictures, 4)


def class_sheet(evaluator: ClassificationEvaluator, rows: Iterable[int]) -> Image.Image:
    """Each image of `rows`, with its class and the model's best guess."""
    index = evaluator.index
    pictures, names, side = [], index.classes.names, TILE // 2
    for row in rows:
        labels, scores = evaluator.outputs[row]
        lines = [
            f"true: {names[index.labels[row]]}",
            f"said: {scored_name(names[labels[0]], scores[0])}",
        ]
        pictures.append(draw(read_image(index, row, (side, side)), lines=lines, sides=(side, side)))
    return sheet(pictures, 4)
