"""Which detection COCO's scorer has matched with which object, as flat arrays."""

from collections.abc import Iterable
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from anydet.data.index import Index
from anydet.evaluation.coco_results import Result
from anydet.evaluation.coco_scores import make_scorer


class Matches(NamedTuple):
    """D detections in the order that AP takes them, best first; and the O objects that count.

    T is the ten IoUs from 0.5 to 0.95.
    """

    numbers: np.ndarray  # [D] each detection's place among the results
    rows: np.ndarray  # [D]
    labels: np.ndarray  # [D]
    scores: np.ndarray  # [D]
    hits: np.ndarray  # [T, D] bool
    ignored: np.ndarray  # [T, D] bool: it lies on a crowd or a difficult object
    items: np.ndarray  # [D] the object that it has found at an IoU of 0.5, or -1
    objects: np.ndarray  # [O] their numbers in the index


def match(
    index: Index, rows: Iterable[int], results: list[Result], kind: str, limit: int
) -> Matches:
    """Match `results` as the scorer does for its AP over all sizes. `kind` is bbox or segm."""
    scorer = make_scorer(index, rows, results, kind, limit, "hotcoco")
    scorer.params.areaRng, scorer.params.areaRngLbl = scorer.params.areaRng[:1], ["all"]
    scorer.evaluate()
    cells = sorted(filter(None, scorer.evalImgs), key=lambda cell: cell["image_id"])

    def joined(lists: Iterable[list[Any]], dtype: type) -> np.ndarray:
        return np.fromiter(chain.from_iterable(lists), dtype)

    def per_iou(key: str, dtype: type) -> np.ndarray:
        filled = [cell[key] for cell in cells if cell["dtIds"]]
        return np.stack([joined((lists[t] for lists in filled), dtype) for t in range(10)])

    of_kind = np.flatnonzero([kind == "bbox" or "segmentation" in each for each in results])
    numbers = of_kind[joined((cell["dtIds"] for cell in cells), int) - 1]
    scores = joined((cell["dtScores"] for cell in cells), float)
    counts = [len(cell["dtIds"]) for cell in cells]
    images, labels = (
        np.repeat(np.array([cell[key] - 1 for cell in cells], int), counts)
        for key in ("image_id", "category_id")
    )
    found, ignored = per_iou("dtMatches", np.int32), per_iou("dtIgnore", bool)
    hits, order = (found > 0) & ~ignored, np.argsort(-scores, kind="stable")
    items = np.where(hits[0], found[0] - 1, -1)
    objects = joined((cell["gtIds"] for cell in cells), int) - 1
    counted = ~joined((cell["gtIgnore"] for cell in cells), bool)
    fields = numbers, images, labels, scores, hits, ignored, items
    return Matches._make([*(field[..., order] for field in fields), objects[counted]])
