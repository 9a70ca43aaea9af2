"""COCO's twelve figures, and AP per class."""

import contextlib
import io
from collections.abc import Iterable
from typing import Any, Literal

import hotcoco
import numpy as np
from pycocotools import mask as mask_codec
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from anydet.datasets.formats.coco_writing import object_mask
from anydet.datasets.index import Index
from anydet.evaluation.coco_results import Result
from anydet.evaluation.names import metric_safe

Scorer = Literal["hotcoco", "pycocotools"]
Scores = dict[str, float | None]

_IGNORED_AREA = -1.0  # outside every size range, which is how both scorers ignore an object


def _truth_object(index: Index, item: int, row: int, kind: str) -> dict[str, Any]:
    size, box, area = index.size(row), index.boxes[item].tolist(), float(index.areas[item])
    mask: Any = object_mask(index, item, size) if kind == "segm" or np.isnan(area) else None
    if np.isnan(area):
        area = float(mask_codec.area(mask)) if mask else box[2] * box[3]
    ignored = index.difficult[item] or (kind == "segm" and not mask)
    truth = {
        "id": item + 1,
        "image_id": row + 1,
        "category_id": int(index.labels[item]) + 1,
        "bbox": box,
        "area": _IGNORED_AREA if ignored else area,
        "iscrowd": int(index.crowd[item]),
    }
    if kind == "segm":
        truth["segmentation"] = mask or mask_codec.frPyObjects(np.array([box]), *size)[0]
    return truth


def _found_object(result: Result, number: int, kind: str) -> dict[str, Any]:
    found = {**result, "id": number, "iscrowd": 0}
    if kind == "segm":  # pycocotools' loader would size the mask by its box
        return {**found, "area": float(mask_codec.area(result["segmentation"]))}
    found.pop("segmentation", None)
    return {**found, "area": result["bbox"][2] * result["bbox"][3]}


def _pycocotools_set(content: dict[str, Any]) -> COCO:
    coco = COCO()
    coco.dataset = content
    coco.createIndex()
    return coco


def make_scorer(
    index: Index, rows: Iterable[int], results: list[Result], kind: str, limit: int, scorer: Scorer
) -> Any:
    """A scorer of `results` on the images `rows`. It numbers those of its `kind` from 1."""
    rows = sorted(rows)
    sizes = {row + 1: index.size(row) for row in rows}
    frame = {
        "images": [{"id": n, "height": h, "width": w} for n, (h, w) in sizes.items()],
        "categories": [{"id": n, "name": name} for n, name in enumerate(index.classes.names, 1)],
    }
    truth = [
        _truth_object(index, i, row, kind) for row in rows for i in index.objects(row).tolist()
    ]
    results = [result for result in results if kind == "bbox" or "segmentation" in result]
    found = [_found_object(result, n, kind) for n, result in enumerate(results, 1)]
    fast = scorer == "hotcoco"
    make_set, make = (hotcoco.COCO, hotcoco.COCOeval) if fast else (_pycocotools_set, COCOeval)
    with contextlib.redirect_stdout(io.StringIO()):
        sets = [make_set({**frame, "annotations": objects}) for objects in (truth, found)]
        evaluation: Any = make(sets[0], sets[1], kind)
    evaluation.params.maxDets = sorted({min(1, limit), min(10, limit), limit})
    return evaluation


def run_scorer(
    index: Index, rows: Iterable[int], results: list[Result], kind: str, limit: int, scorer: Scorer
) -> Any:
    """Match `results` with the objects of the images `rows`; return the scorer, accumulated."""
    evaluation = make_scorer(index, rows, results, kind, limit, scorer)
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation.evaluate()
        evaluation.accumulate()
    return evaluation


def _mean(values: np.ndarray) -> float | None:
    defined = values[values > -1]  # -1 marks a class or a size without objects
    return float(defined.mean()) if defined.size else None


def summarise(evaluation: Any, index: Index, kind: str) -> Scores:
    """The scorers' own summaries assume 100 detections, and give -1 for "undefined"."""
    precision = np.asarray(evaluation.eval["precision"])[..., -1]  # [IoU, recall, class, size]
    recall = np.asarray(evaluation.eval["recall"])  # [IoU, class, size, limit]
    scores = {"AP": precision[..., 0], "AP50": precision[0, ..., 0], "AP75": precision[5, ..., 0]}
    scores |= {f"AP{size}": precision[..., n] for n, size in enumerate("sml", 1)}
    scores |= {f"AR{k}": recall[:, :, 0, n] for n, k in enumerate(evaluation.params.maxDets)}
    scores |= {f"AR{size}": recall[:, :, n, -1] for n, size in enumerate("sml", 1)}
    for label, name in enumerate(metric_safe(index.classes.names)):
        scores[f"class_AP/{name}"] = precision[:, :, label, 0]
    return {f"{kind}/{name}": _mean(values) for name, values in scores.items()}
