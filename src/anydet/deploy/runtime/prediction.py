"""What a model says about one image."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from anydet.datasets.canvases import Size
from anydet.evaluation.coco_results import class_result, image_results
from anydet.evaluation.counting import USUAL_THRESHOLD, CountRule
from anydet.evaluation.pasting import mask_windows
from anydet.structures import Detections, LabelMap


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
        found: Detections | Tensor,
        size: Size,
        classes: LabelMap,
        rule: CountRule | None = None,
        doubt: str | None = None,
    ) -> None:
        rule = rule or CountRule((USUAL_THRESHOLD,) * len(classes))
        self._found, self._classes, self._rule = found, classes, rule
        self.doubt: str | None = doubt
        if isinstance(found, Detections):
            scores, labels = found.scores, found.labels
        else:
            scores, labels = found.sort(descending=True, stable=True)
        self._labels: list[int] = labels.tolist()
        self.size: tuple[int, int] = size
        self.scores: np.ndarray = scores.numpy()
        self.names: list[str] = [classes.names[label] for label in self._labels]
        self.category_ids: list[int | str] = [classes.ids[label] for label in self._labels]
        self.boxes: np.ndarray | None = (
            found.boxes.numpy() if isinstance(found, Detections) else None
        )
        self.counted: np.ndarray = (
            np.arange(len(scores)) == 0
            if self.boxes is None
            else rule.counted(self.boxes, self.scores, labels.numpy())
        )

    def __len__(self) -> int:
        return len(self.scores)

    def __repr__(self) -> str:
        best = [f"{n} {s:.2f}" for n, s in zip(self.names[:5], self.scores[:5], strict=True)]
        return f"<Prediction of {len(self)}: {', '.join(best + ['...'] * (len(self) > 5))}>"

    @property
    def masks(self) -> np.ndarray | None:
        """bool [N, height, width], drawn anew at each use; None for a model without masks."""
        found = self._found
        windows = mask_windows(found, self.size) if isinstance(found, Detections) else None
        if windows is None:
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
        if not isinstance(self._found, Detections):
            return self
        found = self._found.map(lambda field: field[torch.from_numpy(kept)])
        return Prediction(found, self.size, self._classes, self._rule, self.doubt)

    def to_coco(self) -> list[dict[str, Any]]:
        """Return this image's entries of predictions.json, without an `image_id`."""
        if not isinstance(self._found, Detections):
            best = class_result(self._labels[:5], self.scores[:5].tolist(), self._classes)
            return [{**best, "category_name": self.names[0]}]
        entries = zip(
            image_results(self._found, self.size), self.category_ids, self.names, strict=True
        )
        return [{**entry, "category_id": i, "category_name": name} for entry, i, name in entries]
