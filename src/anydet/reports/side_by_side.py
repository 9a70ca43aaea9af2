"""Sheets of validation images, with the truth beside what the model said."""

from collections.abc import Mapping, Sequence

from PIL import Image

from anydet.data.images import read_image
from anydet.data.index import Index
from anydet.evaluation.coco_results import Result
from anydet.reports.data_pictures import truth_picture
from anydet.reports.drawing import TILE, Mark, draw, scored_name, sheet

_DRAWN_DETECTIONS = 100


def detection_sheet(
    index: Index, results: Mapping[int, list[Result]], threshold: float, notes: Mapping[int, str]
) -> Image.Image:
    """Each image of `results` twice: with its labels, and with its detections."""
    pictures = []
    for row, found in results.items():
        best = sorted((r for r in found if r["score"] >= threshold), key=lambda r: -r["score"])
        marks = []
        for result in best[:_DRAWN_DETECTIONS]:
            label = result["category_id"] - 1
            text = scored_name(index.classes.names[label], result["score"])
            marks.append(Mark(result["bbox"], label, text, result.get("segmentation")))
        lines = [f"predicted, from {threshold:.2f}{notes.get(row, '')}"]
        predicted = draw(
            read_image(index, row, (TILE, TILE)), marks, lines, index.size(row), (TILE, TILE)
        )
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
