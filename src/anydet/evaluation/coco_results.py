"""Detections as COCO results.

Inside the project an image's id is its row + 1 and a category's is its label + 1. Scorers need
integers, and take 0 for "unmatched". The user's own ids come back on the way out.
"""

from collections.abc import Sequence
from typing import Any

import torch

from anydet.datasets.canvases import Size
from anydet.datasets.index import Index
from anydet.datasets.run_lengths import compress, encode_window
from anydet.evaluation.pasting import mask_windows
from anydet.structures import Detections, LabelMap

Result = dict[str, Any]


def at_original_size(found: Detections, resized: Sequence[int], size: Size) -> Detections:
    """One image's valid detections, on the CPU, taken from the `resized` image to `size`."""
    stretch = torch.tensor(size[::-1]) / torch.tensor(resized[::-1])
    return found._replace(boxes=found.boxes * stretch.repeat(2)).without_padding()


def image_results(found: Detections, size: Size) -> list[Result]:
    """What `at_original_size` gave, in our own category ids."""
    fields = found.labels.tolist(), found.boxes.tolist(), found.scores.tolist()
    results: list[Result] = [
        {
            "category_id": label + 1,
            "bbox": [round(value, 3) for value in (x1, y1, x2 - x1, y2 - y1)],
            "score": score,
        }
        for label, (x1, y1, x2, y2), score in zip(*fields, strict=True)
    ]
    if windows := mask_windows(found, size):
        for result, window in zip(results, windows, strict=True):
            result["segmentation"] = compress(encode_window(*window, size), size)
    return results


def class_result(labels: Sequence[int], scores: Sequence[float], classes: LabelMap) -> Result:
    """A classifier's best classes, in the user's ids."""
    top = [{"name": classes.names[n], "score": s} for n, s in zip(labels, scores, strict=True)]
    return {"category_id": classes.ids[labels[0]], "score": scores[0], "top": top}


def with_user_ids(results: list[Result], index: Index) -> list[Result]:
    """Results with the dataset's own image and category ids, in place of the scorer's."""
    return [
        {
            **result,
            "image_id": index.image_id(result["image_id"] - 1),
            "category_id": index.classes.ids[result["category_id"] - 1],
        }
        for result in results
    ]
