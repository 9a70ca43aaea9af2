"""Collecting a model's outputs batch by batch, and scoring them once."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from anydet.datasets.index import Index
from anydet.datasets.splits.kinship import Kinship, first_rows
from anydet.datasets.splits.near_duplicates import merged, scenes
from anydet.evaluation.bootstrap import Resampled, draw_weights, score_interval
from anydet.evaluation.coco_scores import Scores
from anydet.evaluation.thresholds import OperatingPoint
from anydet_runtime.counting import CountRule
from anydet_runtime.outputs.coco_results import Result


def related_groups(images: Kinship) -> np.ndarray:
    """[N] group numbers from 0. Copies, near-duplicates and a group of `group_by` share one."""
    rows = np.arange(len(images.index))
    ties = [scenes(images.index.thumbnails)]
    for keys in (images.contents, images.photos, images.groups):
        firsts = first_rows(keys, keys)
        ties.append(np.where(firsts < 0, rows, firsts))
    return merged(rows, np.concatenate([np.stack((rows, tied)) for tied in ties], 1))


class Evaluator(ABC):
    """The outputs of a model on one split, and their scores.

    Outputs are kept per image row, so that ranks can pool them and no image counts twice.
    """

    main_scores: tuple[str, ...]  # those that get an interval
    sample_size: int
    limit: int  # the most detections, or classes, that count for an image

    def __init__(self, index: Index) -> None:
        self.index = index
        self.outputs: dict[int, Any] = {}
        self.new_labels: Tensor | None = None  # [K] of a model, if `data.class_map` merges some
        self.kinship = Kinship(index)  # a dataset's own also knows `data.group_by`

    @cached_property
    def groups(self) -> np.ndarray:
        """[N] a number that related images share."""
        return related_groups(self.kinship)

    @abstractmethod
    def add(self, batch: Any, output: Any) -> None:
        """Keep a batch's outputs, at the images' original sizes."""

    @abstractmethod
    def score(self) -> Scores:
        """Score the images in `outputs`. An undefined figure is None."""

    @abstractmethod
    def predictions(self) -> list[Result]:
        """The content of predictions.json."""

    @abstractmethod
    def resampled(self, name: str, weights: np.ndarray) -> Resampled:
        """One of the `main_scores`, on each resample of the images in `weights` [S, N]."""

    @abstractmethod
    def named_labels(self) -> set[int]:
        """The labels that occur in `outputs`."""

    @abstractmethod
    def mistakes_by_image(self) -> np.ndarray:
        """[N] the false and the missed objects of each image, or 1 for a wrong class."""

    def operating_point(self) -> OperatingPoint | None:
        """A detector's best thresholds on these images."""
        return None

    def outcome(self, rule: CountRule | None = None) -> np.ndarray | None:
        """A detector's hits, false detections and missed objects [K, 3] under a rule.

        Without one, each image is counted by a rule that was fitted on others.
        """
        return None

    def intervals(self) -> Scores:
        """The 95% interval of each main score, as NAME_low and NAME_high."""
        rows, bounds = sorted(self.outputs), Scores()
        weights = draw_weights(rows, len(self.index), self.groups)
        for name in self.main_scores:
            values = self.resampled(name, weights).overall
            low, high = score_interval(values, len(np.unique(self.groups[rows])))
            bounds |= {f"{name}_low": low, f"{name}_high": high}
        return bounds

    @property
    def monitored(self) -> str:
        """The score that picks the best checkpoint."""
        return self.main_scores[-1]

    def sample(self) -> list[int]:
        """The rows of a few images, which are the same ones at each validation."""
        rows = sorted(self.outputs)
        return rows[:: len(rows) // self.sample_size or 1][: self.sample_size]

    def rehearse(self) -> None:  # noqa: B027
        """Meet any trouble with the labels now, rather than after the first epoch."""

    def remarks(self) -> list[str]:
        """What a reader of the scores should know."""
        return []
