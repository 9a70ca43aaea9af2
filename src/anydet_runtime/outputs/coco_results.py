"""One image's detections, or its classes, as COCO results."""

from collections.abc import Sequence

from ..arrays import Found
from ..structures import LabelMap, Size
from .fields import fields_in
from .fields.field import Result as Result


def image_results(found: Found, size: Size) -> list[Result]:
    """Detections [N] in an image of `size`. A category's id is its label + 1."""
    values = found.labels.tolist(), found.boxes.tolist(), found.scores.tolist()
    results: list[Result] = [
        {
            "category_id": label + 1,
            "bbox": [round(value, 3) for value in (x1, y1, x2 - x1, y2 - y1)],
            "score": score,
        }
        for label, (x1, y1, x2, y2), score in zip(*values, strict=True)
    ]
    for field in fields_in(found):
        for result, value in zip(results, field.encoded(found, size), strict=True):
            result[field.key] = value
    return results


def class_result(labels: Sequence[int], scores: Sequence[float], classes: LabelMap) -> Result:
    """A classifier's best classes, in the user's ids."""
    top = [{"name": classes.names[n], "score": s} for n, s in zip(labels, scores, strict=True)]
    return {"category_id": classes.ids[labels[0]], "score": scores[0], "top": top}
