"""Collecting a model's outputs batch by batch, and scoring them once."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from anydet.data.index import Index
from anydet.data.plans import PADDING_ROW
from anydet.evaluation.coco_results import (
    Result,
    at_original_size,
    class_result,
    image_results,
    with_user_ids,
)
from anydet.evaluation.coco_scores import Scorer, Scores, run_scorer, summarise
from anydet.evaluation.confusion import write_confusion
from anydet.evaluation.names import metric_safe
from anydet.models.base import Task
from anydet.structures import ClassificationBatch, DetectionBatch, Detections


class Evaluator(ABC):
    """Outputs are kept per image row, so that ranks can pool them and no image counts twice."""

    headline: str  # the score that picks the best checkpoint

    def __init__(self, index: Index) -> None:
        self.index = index
        self.outputs: dict[int, Any] = {}

    @abstractmethod
    def add(self, batch: Any, output: Any) -> None: ...

    @abstractmethod
    def score(self) -> Scores:
        """Score the images in `outputs`. An undefined figure is None."""

    @abstractmethod
    def predictions(self) -> list[Result]:
        """The content of predictions.json."""

    def write_report(self, folder: Path) -> None:  # noqa: B027
        """Write the tables and pictures that go with the scores, if there are any."""

    def rehearse(self) -> None:  # noqa: B027
        """Meet any trouble with the labels now, rather than after the first epoch."""

    def remarks(self) -> list[str]:
        """What a reader of the scores should know."""
        return []


class DetectionEvaluator(Evaluator):
    def __init__(self, index: Index, masks: bool, limit: int, scorer: Scorer) -> None:
        super().__init__(index)
        self.kinds = ["bbox", "segm"] if masks and index.has_mask.any() else ["bbox"]
        self.headline = f"{self.kinds[-1]}/AP"
        self.limit, self.scorer = limit, scorer

    def add(self, batch: DetectionBatch, output: Detections) -> None:
        output = Detections(*(field.cpu() for field in output if field is not None))
        for n, (row, size) in enumerate(
            zip(batch.rows.tolist(), batch.sizes.tolist(), strict=True)
        ):
            if row != PADDING_ROW:
                found, original = output.of_image(n), self.index.size(row)
                results = image_results(at_original_size(found, size, original), original)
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

    def _results(self) -> list[Result]:
        return [result for row in sorted(self.outputs) for result in self.outputs[row]]

    def score(self) -> Scores:
        scores: Scores = {}
        for kind in self.kinds:
            matched = run_scorer(
                self.index, self.outputs, self._results(), kind, self.limit, self.scorer
            )
            scores |= summarise(matched, self.index, kind)
        return scores

    def predictions(self) -> list[Result]:
        return with_user_ids(self._results(), self.index)

    def remarks(self) -> list[str]:
        if any(self.outputs.values()):
            return []
        return [
            "Nothing was detected, so AP is 0. A model needs some hundred steps to find objects."
        ]


class ClassificationEvaluator(Evaluator):
    headline = "top1"

    def add(self, batch: ClassificationBatch, output: Tensor) -> None:
        scores, labels = output.cpu().topk(min(5, output.shape[1]))
        for row, *best in zip(batch.rows.tolist(), labels.tolist(), scores.tolist(), strict=True):
            if row != PADDING_ROW:
                self.outputs[row] = best

    def _truth_and_guesses(self) -> tuple[np.ndarray, np.ndarray]:
        """[images] and [images, up to 5]."""
        guesses = np.array([labels for labels, _ in self.outputs.values()])
        return self.index.labels[list(self.outputs)], guesses

    def score(self) -> Scores:
        truth, guesses = self._truth_and_guesses()
        hits = guesses == truth[:, None]
        scores: Scores = {"top1": float(hits[:, 0].mean()), "top5": float(hits.any(1).mean())}
        count = len(self.index.classes)
        correct = np.bincount(truth[hits[:, 0]], minlength=count)
        for figure, labels in (("precision", guesses[:, 0]), ("recall", truth)):
            totals = np.bincount(labels, minlength=count)
            for n, name in enumerate(metric_safe(self.index.classes.names)):
                scores[f"class_{figure}/{name}"] = (
                    float(correct[n] / totals[n]) if totals[n] else None
                )
        return scores

    def predictions(self) -> list[Result]:
        return [
            {"image_id": self.index.image_id(row), **class_result(*best, self.index.classes)}
            for row, best in sorted(self.outputs.items())
        ]

    def write_report(self, folder: Path) -> None:
        truth, guesses = self._truth_and_guesses()
        write_confusion(folder, self.index.classes.names, truth, guesses[:, 0])


def make_evaluator(index: Index, task: Task, limit: int | None, scorer: Scorer) -> Evaluator:
    if limit is None:
        return ClassificationEvaluator(index)
    return DetectionEvaluator(index, task == "masks", limit, scorer)
