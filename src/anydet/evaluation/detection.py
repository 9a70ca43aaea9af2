"""Scoring a detector.

In its results an image's id is its row + 1 and a category's is its label + 1. Scorers need
integers, and take 0 for "unmatched". The user's own ids come back in `predictions`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from anydet.batches.arrays import as_found
from anydet.batches.loading.plans import PADDING_ROW
from anydet.datasets.index import Index
from anydet.evaluation.bootstrap import Resampled, resampled_ap
from anydet.evaluation.coco_scores import IouType, Scorer, Scores, accumulated, summarise
from anydet.evaluation.evaluator import Evaluator
from anydet.evaluation.matches import Matches, match
from anydet.evaluation.merged_classes import merged_detections
from anydet.evaluation.thresholds import OperatingPoint, cross_fitted, operating_point, outcome
from anydet.structures import DetectionBatch, Detections
from anydet_runtime.counting import CountRule
from anydet_runtime.outputs.coco_results import Result, image_results


class DetectionEvaluator(Evaluator):
    """COCO's AP and AR, of each of `kinds` that the labels have. The last of those leads."""

    sample_size = 4

    def __init__(
        self,
        index: Index,
        kinds: Sequence[IouType],
        limit: int,
        scorer: Scorer,
        has_images: bool = True,
    ) -> None:
        super().__init__(index)
        self.has_images = has_images
        self.kinds = [kind for kind in kinds if kind.is_labelled(index)]
        # Objects are counted by the last kind that can tell, whatever else is wrong with them.
        self.counted_by = ([x for x in self.kinds if x.finds_objects] or self.kinds)[-1]
        self.main_scores = tuple(f"{kind.name}/AP" for kind in self.kinds)
        self._matches: dict[IouType, tuple[object, Matches]] = {}  # with their outputs
        self.limit, self.scorer = limit, scorer
        self.limits = {kind: kind.limit(index, limit) for kind in self.kinds}

    def add(self, batch: DetectionBatch, output: Detections) -> None:
        if self.new_labels is not None:
            output = merged_detections(output, self.new_labels)
        found, sizes = as_found(output), batch.sizes.tolist()
        for n, (row, size) in enumerate(zip(batch.rows.tolist(), sizes, strict=True)):
            if row != PADDING_ROW:
                original = self.index.size(row)
                results = image_results(found[n].resized(size, original), original)
                self.outputs[row] = [{"image_id": row + 1, **result} for result in results]

    def add_results(self, results: list[Result]) -> None:
        """Take a results file as the outputs for every image."""
        self.outputs = {row: [] for row in range(len(self.index))}
        for result in results:
            self.outputs[result["image_id"] - 1].append(result)

    def rehearse(self) -> None:
        self.add_results([])
        self.score()
        self.outputs = {}

    def results(self) -> list[Result]:
        """All outputs as COCO results, in our own ids."""
        return [result for row in sorted(self.outputs) for result in self.outputs[row]]

    def matched(self, scorer: Scorer) -> dict[IouType, Any]:
        """The scorer's evaluation of each kind."""
        own, limits = (self.index, self.outputs, self.results()), self.limits
        return {kind: accumulated(kind.scorer(*own, limits[kind], scorer)) for kind in self.kinds}

    def summary(self, matched: dict[IouType, Any]) -> Scores:
        """The scores of what `matched` gave."""
        summaries = (summarise(each, self.index, kind) for kind, each in matched.items())
        return {name: value for summary in summaries for name, value in summary.items()}

    def score(self) -> Scores:
        return self.summary(self.matched(self.scorer))

    def matches(self, kind: IouType | None = None) -> Matches:
        """Each detection's match, once all outputs are in. By default of the leading kind."""
        kind = kind or self.kinds[-1]
        if kind not in self._matches or self._matches[kind][0] is not self.outputs:
            found = match(self.index, self.outputs, self.results(), kind, self.limits[kind])
            self._matches[kind] = self.outputs, found
        return self._matches[kind][1]

    def operating_point(self) -> OperatingPoint | None:
        return operating_point(self.matches(self.counted_by), self.index)

    def outcome(self, rule: CountRule | None = None) -> np.ndarray | None:
        if rule:
            return outcome(self.matches(self.counted_by), self.index, rule)[0]
        return cross_fitted(self.matches(self.counted_by), self.index, self.groups)

    def mistakes_by_image(self) -> np.ndarray:
        if point := self.operating_point():
            return outcome(self.matches(), self.index, point.rule)[1][:, 1:].sum(1)
        missed = self.index.image_of_object[self.matches().objects]
        return np.bincount(missed, minlength=len(self.index))

    def resampled(self, name: str, weights: np.ndarray) -> Resampled:
        kind = self.kinds[self.main_scores.index(name)]
        return resampled_ap(self.matches(kind), self.index, weights)

    def named_labels(self) -> set[int]:
        return {result["category_id"] - 1 for result in self.results()}

    def predictions(self) -> list[Result]:
        return [
            result
            | {"image_id": self.index.image_id(result["image_id"] - 1)}
            | {"category_id": self.index.classes.ids[result["category_id"] - 1]}
            for result in self.results()
        ]

    def remarks(self) -> list[str]:
        remarks = [remark for kind in self.kinds for remark in kind.remarks(self.index)]
        if any(self.outputs.values()):
            return remarks
        return [
            *remarks,
            "Nothing was detected, so AP is 0. A model needs some hundred steps to find objects.",
        ]
