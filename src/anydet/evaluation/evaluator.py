"""Collecting a model's outputs batch by batch, and scoring them once."""

from abc import ABC, abstractmethod
from typing import Any

from anydet.data.index import Index
from anydet.evaluation.coco_results import Result
from anydet.evaluation.coco_scores import Scores


class Evaluator(ABC):
    """The outputs of a model on one split, and their scores.

    Outputs are kept per image row, so that ranks can pool them and no image counts twice.
    """

    monitored: str  # the score that picks the best checkpoint
    sample_size: int
    limit: int  # the most detections, or classes, that count for an image

    def __init__(self, index: Index) -> None:
        self.index = index
        self.outputs: dict[int, Any] = {}

    @abstractmethod
    def add(self, batch: Any, output: Any) -> None:
        """Keep a batch's outputs, at the images' original sizes."""

    @abstractmethod
    def score(self) -> Scores:
        """Score the images in `outputs`. An undefined figure is None."""

    @abstractmethod
    def predictions(self) -> list[Result]:
        """The content of predictions.json."""

    def sample(self) -> dict[int, Any]:
        """The outputs of a few images, which are the same ones at each validation."""
        rows = sorted(self.outputs)
        return {
            row: self.outputs[row]
            for row in rows[:: len(rows) // self.sample_size or 1][: self.sample_size]
        }

    def rehearse(self) -> None:  # noqa: B027
        """Meet any trouble with the labels now, rather than after the first epoch."""

    def remarks(self) -> list[str]:
        """What a reader of the scores should know."""
        return []
