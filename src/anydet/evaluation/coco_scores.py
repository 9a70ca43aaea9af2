"""COCO's twelve figures, and AP per class."""

import contextlib
import io
from collections.abc import Iterable
from typing import Any, Literal

import hotcoco
import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from anydet.datasets.formats.coco_writing import object_area
from anydet.datasets.index import Index
from anydet.evaluation.names import metric_safe
from anydet_runtime.outputs.coco_results import Result
from anydet_runtime.structures import Size

Scorer = Literal["hotcoco", "pycocotools"]
Scores = dict[str, float | None]

IGNORED_AREA = -1.0  # outside every size range, which is how both scorers ignore an object


class IouType:
    """What COCO's scorer compares a detection and an object by: here, their boxes."""

    name = "bbox"  # to the scorer, and in the names of scores
    key = "bbox"  # in a COCO entry
    title, measure = "Boxes", "IoU"
    finds_objects = True  # whether a match says that an object is there, so that it is counted

    def is_labelled(self, index: Index) -> bool:
        """Whether any object of `index` has something to compare."""
        return index.has_boxes

    def remarks(self, index: Index) -> list[str]:
        """What a reader of this kind's scores on `index` should know."""
        return []

    def limit(self, index: Index, most: int) -> int:
        """The detections of an image and a class that count, where a model gives at `most`."""
        return most

    def recalls(self, recall: np.ndarray, limits: list[int]) -> dict[str, np.ndarray]:
        """The parts of `recall` [IoU, class, limit] that are reported, by name."""
        return {f"AR{limit}": recall[..., n] for n, limit in enumerate(limits)}

    def truth(self, index: Index, item: int, size: Size) -> dict[str, Any]:
        """An object's area, and what it is compared by besides its box."""
        return {"area": object_area(index, item, size, index.boxes[item])}

    def box(self, value: Any) -> list[float]:
        """x, y, width and height of a detection that has `value` under `key`."""
        return value

    def area(self, result: Result) -> float:
        """A detection's area."""
        return result["bbox"][2] * result["bbox"][3]

    def read(self, value: Any, index: Index, size: Size) -> Any:
        """What a results file has under `key`, in the scorer's form. Raises ValueError."""
        x, y, width, height = map(float, value)
        return [x, y, width, height]

    def having(self, results: Iterable[Result]) -> list[Result]:
        """The results that can be compared in this way."""
        return [result for result in results if self.key in result]

    def scorer(
        self, index: Index, rows: Iterable[int], results: list[Result], limit: int, scorer: Scorer
    ) -> Any:
        """A scorer of `results` on the images `rows`. It numbers those that it compares from 1."""
        sizes = {row: index.size(row) for row in sorted(rows)}
        frame = {
            "images": [{"id": row + 1, "height": h, "width": w} for row, (h, w) in sizes.items()],
            "categories": [{"id": n, "name": x} for n, x in enumerate(index.classes.names, 1)],
        }
        truth = [self._object(index, i, row) for row in sizes for i in index.objects(row).tolist()]
        found = [self._detection(result, n) for n, result in enumerate(self.having(results), 1)]
        fast = scorer == "hotcoco"
        make_set, make = (hotcoco.COCO, hotcoco.COCOeval) if fast else (_pycocotools_set, COCOeval)
        with contextlib.redirect_stdout(io.StringIO()):
            sets = [make_set({**frame, "annotations": objects}) for objects in (truth, found)]
            evaluation: Any = make(sets[0], sets[1], self.name)
        evaluation.params.maxDets = sorted({min(1, limit), min(10, limit), limit})
        return evaluation

    def _object(self, index: Index, item: int, row: int) -> dict[str, Any]:
        truth = self.truth(index, item, index.size(row)) | {
            "id": item + 1,
            "image_id": row + 1,
            "category_id": int(index.labels[item]) + 1,
            "bbox": index.boxes[item].tolist(),
            "iscrowd": int(index.crowd[item]),
        }
        return truth | {"area": IGNORED_AREA} if index.difficult[item] else truth

    def _detection(self, result: Result, number: int) -> dict[str, Any]:
        found = {key: result[key] for key in ("image_id", "category_id", "score", "bbox", self.key)}
        return found | {"id": number, "iscrowd": 0, "area": self.area(result)}


BBOX = IouType()


def _pycocotools_set(content: dict[str, Any]) -> COCO:
    coco = COCO()
    coco.dataset = content
    coco.createIndex()
    return coco


def accumulated(evaluation: Any) -> Any:
    """A scorer, once it has matched its results with its objects and accumulated its curves."""
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation.evaluate()
        evaluation.accumulate()
    return evaluation


def _mean(values: np.ndarray) -> float | None:
    defined = values[values > -1]  # -1 marks a class or a size without objects
    return float(defined.mean()) if defined.size else None


def summarise(evaluation: Any, index: Index, kind: IouType) -> Scores:
    """The scorers' own summaries assume 100 detections, and give -1 for "undefined"."""
    precision = np.asarray(evaluation.eval["precision"])[..., -1]  # [IoU, recall, class, size]
    recall = np.asarray(evaluation.eval["recall"])  # [IoU, class, size, limit]
    scores = {"AP": precision[..., 0], "AP50": precision[0, ..., 0], "AP75": precision[5, ..., 0]}
    sizes = [label[0] for label in evaluation.params.areaRngLbl[1:]]  # after "all"
    scores |= {f"AP{size}": precision[..., n] for n, size in enumerate(sizes, 1)}
    scores |= kind.recalls(recall[:, :, 0], evaluation.params.maxDets)
    scores |= {f"AR{size}": recall[:, :, n, -1] for n, size in enumerate(sizes, 1)}
    for label, name in enumerate(metric_safe(index.classes.names)):
        scores[f"class_AP/{name}"] = precision[:, :, label, 0]
    return {f"{kind.name}/{name}": _mean(values) for name, values in scores.items()}
