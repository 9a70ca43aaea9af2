"""Choosing the evaluator for a task."""

from anydet.data.index import Index
from anydet.evaluation.classification import ClassificationEvaluator
from anydet.evaluation.coco_scores import Scorer
from anydet.evaluation.detection import DetectionEvaluator
from anydet.evaluation.evaluator import Evaluator
from anydet.models.base import Task


def make_evaluator(index: Index, task: Task, limit: int | None, scorer: Scorer) -> Evaluator:
    if limit is None:
        return ClassificationEvaluator(index)
    return DetectionEvaluator(index, task == "masks", limit, scorer)
