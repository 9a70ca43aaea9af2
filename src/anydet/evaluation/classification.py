"""Scoring a classifier."""

from collections import Counter
from collections.abc import Mapping
from typing import Self

import numpy as np
from torch import Tensor

from anydet.batches.loading.plans import PADDING_ROW
from anydet.datasets.class_mapping import with_ids_of
from anydet.datasets.index import Index
from anydet.evaluation.bootstrap import Resampled, resampled_accuracy
from anydet.evaluation.coco_scores import Scores
from anydet.evaluation.evaluator import Evaluator
from anydet.evaluation.merged_classes import merged_probabilities
from anydet.evaluation.names import metric_safe
from anydet.structures import ClassificationBatch
from anydet_runtime.outputs.coco_results import Result, class_result
from anydet_runtime.structures import LabelMap


class ClassificationEvaluator(Evaluator):
    """Top-1 and top-5 accuracy, and each class's precision and recall."""

    main_scores = ("top1",)
    sample_size = 12
    limit = 5

    @classmethod
    def of_answers(cls, index: Index, answers: Mapping[int, Counter[str]]) -> Self:
        """Take each row's probabilities, by class. The index gains the classes that it lacks."""
        names = tuple(dict.fromkeys(name for answer in answers.values() for name in answer))
        classes = index.classes.extended(with_ids_of(LabelMap(names, ()), index.classes))
        evaluator = cls(index.relabelled(classes))
        label_of = {name: label for label, name in enumerate(classes.names)}
        for row, answer in sorted(answers.items()):
            best = answer.most_common(cls.limit)
            best += [(best[-1][0], 0)] * (cls.limit - len(best))
            evaluator.outputs[row] = [label_of[name] for name, _ in best], [p for _, p in best]
        return evaluator

    def add(self, batch: ClassificationBatch, output: Tensor) -> None:
        if self.new_labels is not None:
            output = merged_probabilities(output, self.new_labels)
        scores, labels = output.cpu().topk(min(self.limit, output.shape[1]))
        for row, *best in zip(batch.rows.tolist(), labels.tolist(), scores.tolist(), strict=True):
            if row != PADDING_ROW:
                self.outputs[row] = best

    def truth_and_guesses(self) -> tuple[np.ndarray, np.ndarray]:
        """The true labels [images], and the most confident ones [images, up to 5]."""
        guesses = np.array([labels for labels, _ in self.outputs.values()])
        return self.index.labels[list(self.outputs)], guesses

    def score(self) -> Scores:
        truth, guesses = self.truth_and_guesses()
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

    def named_labels(self) -> set[int]:
        return {label for labels, _ in self.outputs.values() for label in labels}

    def mistakes_by_image(self) -> np.ndarray:
        (truth, guesses), wrong = self.truth_and_guesses(), np.zeros(len(self.index), int)
        wrong[list(self.outputs)] = guesses[:, 0] != truth
        return wrong

    def resampled(self, name: str, weights: np.ndarray) -> Resampled:
        return resampled_accuracy(self.mistakes_by_image() == 0, self.index, weights)

    def predictions(self) -> list[Result]:
        return [
            {
                "image_id": self.index.image_id(row),
                **class_result(labels, scores, self.index.classes),
            }
            for row, (labels, scores) in sorted(self.outputs.items())
        ]
