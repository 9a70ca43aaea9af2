"""Sheets of validation images, with the truth beside what the model said."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image

from anydet.datasets.images import read_image
from anydet.datasets.index import Index
from anydet.evaluation.coco_results import Result
from anydet.evaluation.matches import match
from anydet.reports.data_pictures import truth_picture
from anydet.reports.drawing import TILE, Mark, draw, scored_name, sheet
from anydet.reports.files import shortened


def _predicted_marks(
    index: Index, row: int, results: list[Result], thresholds: Sequence[float]
) -> list[Mark]:
    """An image's detections, each found or false, and the objects that they have missed."""
    kept = [each for each in results if each["score"] >= thresholds[each["category_id"] - 1]]
    masks = any("segmentation" in each for each in kept) and index.has_mask.any()
    matches = match(index, [row], kept, "segm" if masks else "bbox", max(len(kept), 1))
    marks, names = [], index.classes.names
    for number, hit, ignored in zip(
        matches.numbers, matches.hits[0], matches.ignored[0], strict=True
    ):
        result, label = kept[number], kept[number]["category_id"] - 1
        mark = Mark(result["bbox"], label, scored_name(names[label], result["score"]))
        mark = mark._replace(mask=result.get("segmentation"), verdict="found")
        marks.append(
            mark if hit or ignored else mark._replace(text=f"false: {mark.text}", verdict="false")
        )
    for item in np.setdiff1d(matches.objects, matches.items).tolist():
        label = int(index.labels[item])
        text = f"missed: {shortened(names[label])}"
        marks.append(Mark(index.boxes[item].tolist(), label, text, verdict="missed"))
    return sorted(
        marks, key=lambda mark: mark.verdict == "found"
    )  # mistakes get their labels first


def predicted_picture(
    index: Index, row: int, results: list[Result], thresholds: Sequence[float], title: str
) -> Image.Image:
    """An image with the detections that reach their classes' `thresholds`, and their mistakes."""
    marks = _predicted_marks(index, row, results, thresholds)
    false, missed = (sum(m.verdict == verdict for m in marks) for verdict in ("false", "missed"))
    lines = [f"{title}: {false} false (red), {missed} missed (yellow)"]
    return draw(read_image(index, row, (TILE, TILE)), marks, lines, index.size(row), (TILE, TILE))


def detection_sheet(
    index: Index, results: Mapping[int, list[Result]], threshold: float
) -> Image.Image:
    """Each image of `results` twice: with its labels, and with its detections."""
    pictures, thresholds = [], [threshold] * len(index.classes)
    for row, found in results.items():
        predicted = predicted_picture(index, row, found, thresholds, f"from {threshold:.2f}")
        pictures += [truth_picture(index, row), predicted]
    return sheet(pictures, 4)


def class_sheet(index: Index, guesses: Mapping[int, Sequence[Sequence]]) -> Image.Image:
    """`guesses` holds each image's best labels, and their scores."""
    pictures, names, side = [], index.classes.names, TILE // 2
    for row, (labels, scores) in guesses.items():
        lines = [
            f"true: {names[index.labels[row]]}",
            f"said: {scored_name(names[labels[0]], scores[0])}",
        ]
        pictures.append(draw(read_image(index, row, (side, side)), lines=lines, sides=(side, side)))
    return sheet(pictures, 4)
