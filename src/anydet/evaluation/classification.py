"""Scoring a classifier, and explaining its score."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from anydet.data.plans import PADDING_ROW
from anydet.evaluation.coco_results import Result, class_result
from anydet.evaluation.coco_scores import Scores
from anydet.evaluation.confusion import write_confusion
from anydet.evaluation.evaluator import Evaluator
from anydet.evaluation.names import metric_safe
from anydet.evaluation.report_files import write_csv
from anydet.evaluation.side_by_side import class_sheet
from anydet.structures import ClassificationBatch


class ClassificationEvaluator(Evaluator):
    headline = "top1"
    sample_size = 12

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
            {
                "image_id": self.index.image_id(row),
                **class_result(labels, scores, self.index.classes),
            }
            for row, (labels, scores) in sorted(self.outputs.items())
        ]

    def picture_of(self, outputs: dict[int, Any]) -> Image.Image:
        return class_sheet(self.index, outputs)

    def write_report(self, folder: Path) -> Scores:
        (truth, guesses), names, scores = (
            self._truth_and_guesses(),
            self.index.classes.names,
            self.score(),
        )
        write_confusion(
            folder, names, Counter(zip(truth.tolist(), guesses[:, 0].tolist(), strict=True))
        )
        columns = [
            [scores[f"class_{f}/{name}"] for name in metric_safe(names)]
            for f in ("precision", "recall")
        ]
        table = zip(names, np.bincount(truth, minlength=len(names)).tolist(), *columns, strict=True)
        write_csv(folder / "classes.csv", ("class", "images", "precision", "recall"), table)
        labels = self.index.labels
        wrong = [
            (row, best) for row, best in sorted(self.outputs.items()) if best[0][0] != labels[row]
        ]
        wrong.sort(key=lambda pair: -pair[1][1][0])  # the surest mistakes first
        rows = (
            [self.index.file(row), names[labels[row]], names[said[0]], sure[0]]
            for row, (said, sure) in wrong
        )
        write_csv(folder / "worst_images.csv", ("file", "true", "predicted", "score"), rows)
        for name, outputs in (("predictions", self.sample()), ("worst_images", dict(wrong[:16]))):
            if outputs:
                self.picture_of(outputs).save(folder / f"{name}.jpg", quality=88)
        return {}
