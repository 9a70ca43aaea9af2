"""Which detection COCO's scorer has matched with which object, as flat arrays."""

from collections.abc import Iterable
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from anydet.base.process_state import collector_paused
from anydet.datasets.index import Index
from anydet.evaluation.coco_scores import IouType
from anydet_runtime.outputs.coco_results import Result

_IOUS = 10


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
    boxes: np.ndarray  # [4, D] x, y, width, height
    objects: np.ndarray  # [O] their numbers in the index
    images: np.ndarray  # [n] the rows that were scored

    def of_images(self, chosen: np.ndarray, index: Index) -> "Matches":
        """The part that lies in the `chosen` [N] images."""
        *of_detections, objects, images = self
        kept = chosen[self.rows]
        of_images = objects[chosen[index.image_of_object[objects]]], images[chosen[images]]
        return Matches._make([*(field[..., kept] for field in of_detections), *of_images])

    def tally(self, kept: np.ndarray, index: Index) -> tuple[np.ndarray, np.ndarray]:
        """Hits, false detections and missed objects of the `kept` [D]: [K, 3] and [N, 3]."""

        def counts(of_found: np.ndarray, of_objects: np.ndarray, size: int) -> np.ndarray:
            outcomes = kept & self.hits[0], kept & ~self.hits[0]
            right, wrong = (np.bincount(of_found[each], minlength=size) for each in outcomes)
            objects = np.bincount(of_objects[self.objects], minlength=size)
            return np.stack((right, wrong, objects - right), 1)

        by_class = counts(self.labels, index.labels, len(index.classes))
        return by_class, counts(self.rows, index.image_of_object, len(index))


def _joined(lists: Iterable[list[Any]], dtype: type) -> np.ndarray:
    return np.fromiter(chain.from_iterable(lists), dtype)


@collector_paused()  # the scorer gives millions of small lists
def match(
    index: Index, rows: Iterable[int], results: list[Result], kind: IouType, limit: int
) -> Matches:
    """Match `results` as the scorer does for its AP over all sizes."""
    rows = sorted(rows)
    numbers = np.flatnonzero([kind.key in each for each in results])
    images, labels, scores = (
        np.array([each[key] for each in results], dtype)[numbers]
        for key, dtype in (("image_id", int), ("category_id", int), ("score", float))
    )
    images, labels, classes = images - 1, labels - 1, len(index.classes)
    # A detection of a class that its image lacks is false, unless it is past the limit.
    pairs, places, sizes = np.unique(
        images * classes + labels, return_inverse=True, return_counts=True
    )
    has_objects = np.isin(pairs, index.image_of_object * classes + index.labels)
    asked = np.flatnonzero((has_objects | (sizes > limit))[places])

    own = [results[number] for number in numbers[asked].tolist()]
    scorer = kind.scorer(index, rows, own, limit, "hotcoco")
    scorer.params.areaRng, scorer.params.areaRngLbl = scorer.params.areaRng[:1], ["all"]
    scorer.evaluate()
    cells = list(filter(None, scorer.evalImgs))
    filled = [cell for cell in cells if cell["dtIds"]]
    answered = asked[_joined((cell["dtIds"] for cell in filled), int) - 1]
    found, ignored = (np.zeros((_IOUS, len(numbers)), dtype) for dtype in (np.int32, bool))
    for t in range(_IOUS):
        found[t, answered] = _joined((cell["dtMatches"][t] for cell in filled), np.int32)
        ignored[t, answered] = _joined((cell["dtIgnore"][t] for cell in filled), bool)

    hits, order = (found > 0) & ~ignored, np.lexsort((images, -scores))
    order = order[~np.isin(order, np.setdiff1d(asked, answered))]
    items = np.where(hits[0], found[0] - 1, -1)
    objects = _joined((cell["gtIds"] for cell in cells), int) - 1
    counted = ~_joined((cell["gtIgnore"] for cell in cells), bool)
    boxes = np.array([each["bbox"] for each in results], float).reshape(-1, 4)[numbers].T
    fields = numbers, images, labels, scores, hits, ignored, items, boxes
    in_order = (field[..., order] for field in fields)
    return Matches._make([*in_order, objects[counted], np.array(rows, int)])
