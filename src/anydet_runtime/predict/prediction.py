"""What a model says about one image."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..arrays import Found
from ..counting import USUAL_THRESHOLD, CountRule
from ..masks import mask_windows
from ..outputs.coco_results import class_result, image_results
from ..structures import LabelMap, Size


class Prediction:
    """N detections, or a classifier's N classes, best first.

    Attributes:
        size: the upright image's height and width
        scores: float32 [N]
        names, category_ids: each one's class, as in the training data
        boxes: float32 [N, 4], (x1, y1, x2, y2) in the upright image; None for a classifier
        counted: bool [N], which are objects; of a classifier's classes, the best
        doubt: why this image's count cannot be relied on, if that is so
    """

    def __init__(
        self,
        found: Found,
        size: Size,
        classes: LabelMap,
        rule: CountRule | None = None,
        doubt: str | None = None,
    ) -> None:
        rule = rule or CountRule((USUAL_THRESHOLD,) * len(classes))
        if "boxes" not in found:
            found = found.replace(labels=np.arange(len(found)))
            found = found[np.argsort(-found.scores, kind="stable")]
        self._found, self._classes, self._rule = found, classes, rule
        self.doubt: str | None = doubt
        self.size: tuple[int, int] = size
        self.scores: np.ndarray = found.scores
        self.names: list[str] = [classes.names[label] for label in found.labels.tolist()]
        self.category_ids: list[int | str] = [classes.ids[label] for label in found.labels.tolist()]
        self.boxes: np.ndarray | None = vars(found).get("boxes")
        self.counted: np.ndarray = (
            np.arange(len(found)) == 0
            if self.boxes is None
            else rule.counted(self.boxes, found.scores, found.labels)
        )

    def __len__(self) -> int:
        return len(self.scores)

    def __repr__(self) -> str:
        best = [f"{n} {s:.2f}" for n, s in zip(self.names[:5], self.scores[:5], strict=True)]
        return f"<Prediction of {len(self)}: {', '.join(best + ['...'] * (len(self) > 5))}>"

    @property
    def masks(self) -> np.ndarray | None:
        """bool [N, height, width], drawn anew at each use; None for a model without masks."""
        if (windows := mask_windows(self._found, self.size)) is None:
            return None
        masks = np.zeros((len(self), *self.size), bool)
        for whole, (window, top, left) in zip(masks, windows, strict=True):
            whole[top : top + window.shape[0], left : left + window.shape[1]] = window
        return masks

    def above(self, threshold: float | Mapping[str, float]) -> "Prediction":
        """The detections whose scores reach `threshold`, which may be given by class name.

        A classifier's prediction stays as it is.
        """
        by_name = (
            threshold if isinstance(threshold, Mapping) else dict.fromkeys(self.names, threshold)
        )
        return self._only(self.scores >= np.array([by_name[name] for name in self.names]))

    def objects(self) -> "Prediction":
        """One detection for each object, as `anydet predict` counts them.

        A classifier's prediction stays as it is.
        """
        return self._only(self.counted)

    def _only(self, kept: np.ndarray) -> "Prediction":
        if self.boxes is None:
            return self
        return Prediction(self._found[kept], self.size, self._classes, self._rule, self.doubt)

    def to_coco(self) -> list[dict[str, Any]]:
        """Return this image's entries of predictions.json, without an `image_id`."""
        if self.boxes is None:
            best = class_result(
                self._found.labels[:5].tolist(), self.scores[:5].tolist(), self._classes
            )
            return [{**best, "category_name": self.names[0]}]
        entries = zip(
            image_results(self._found, self.size), self.category_ids, self.names, strict=True
        )
        return [{**entry, "category_id": i, "category_name": name} for entry, i, name in entries]
