"""Detections as COCO results.

Inside the project an image's id is its row + 1 and a category's is its label + 1. Scorers need
integers, and take 0 for "unmatched". The user's own ids come back on the way out.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pycocotools import mask as mask_codec

from anydet.datasets.canvases import Size
from anydet.datasets.formats.coco import id_key, read_segmentation
from anydet.datasets.formats.parsing.text_files import located_errors, read_json
from anydet.datasets.index import Index
from anydet.datasets.run_lengths import compress, encode_window
from anydet.evaluation.pasting import mask_windows
from anydet.evaluation.result_names import ClassFinder, ImageFinder
from anydet.structures import Detections, LabelMap
from anydet_runtime.errors import UserError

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


def _as_runs(segmentation: Any, size: tuple[int, int]) -> dict[str, Any]:
    shape = read_segmentation(segmentation)
    if "runs" in shape:
        runs, own_size = shape["runs"]
        if size not in (own_size, (0, 0)) or runs.min() < 0 or runs.sum() != math.prod(own_size):
            raise ValueError(f"its mask does not cover its image of {size[1]} x {size[0]}")
        return compress(runs, own_size)
    parts = [np.array(part, float) for part in shape.get("polygons", ()) if len(part) >= 6]
    if not parts:
        return compress(np.array([math.prod(size)]), size)
    if not all((abs(part) < 1e6).all() for part in parts):
        raise ValueError("its polygon lies far outside its image")
    return mask_codec.merge(mask_codec.frPyObjects(parts, *size))


def _with_listed_names(content: dict[str, Any]) -> Any:
    """The annotations of a whole COCO file, with the names from its lists of images and classes."""
    files, names = (
        {id_key(each["id"]): each.get(field) for each in content.get(section) or ()}
        for section, field in (("images", "file_name"), ("categories", "name"))
    )
    return [
        {
            "file_name": files.get(id_key(each.get("image_id", ""))),
            "category_name": names.get(id_key(each.get("category_id", ""))),
            **each,
        }
        for each in content["annotations"]
    ]


def read_entries(path: Path) -> list[Result]:
    """The entries of a results file, as it has them."""
    content = read_json(path)
    if isinstance(content, dict) and isinstance(content.get("annotations"), list):
        with located_errors(path):
            content = _with_listed_names(content)
    if not isinstance(content, list) or not all(isinstance(each, dict) for each in content):
        raise UserError(f"{path} is not a COCO results file, which is a list of detections.")
    return content


def read_results(
    path: Path,
    index: Index,
    images: ImageFinder | None = None,
    classes: ClassFinder | None = None,
) -> list[Result]:
    """The results in a file that are scored on `index`, in our own ids."""
    images = images or ImageFinder(index, read_entries(path), None)
    classes = classes or ClassFinder(index.classes, index.classes, {}, False)
    labels, results = {name: label for label, name in enumerate(index.classes.names)}, []
    with located_errors(path) as place:
        for number, item in enumerate(images.entries, 1):
            place.now = f"detection {number}"
            row = images.row(item)
            if row is None or (label := labels.get(classes.name(item) or "")) is None:
                continue
            result: Result = {
                "image_id": row + 1,
                "category_id": label + 1,
                "score": float(item["score"]),
            }
            if item.get("segmentation"):
                result["segmentation"] = _as_runs(item["segmentation"], index.size(row))
            box = item.get("bbox") or mask_codec.toBbox(result["segmentation"])
            x, y, width, height = map(float, box)
            if not math.isfinite(x + y + width + height + result["score"]):
                raise ValueError("its box or its score is not a finite number")
            results.append({**result, "bbox": [x, y, width, height]})
    return results
