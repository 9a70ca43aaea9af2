"""An object's points: `keypoints` [N, J, 2] in pixels, and `keypoint_scores` [N, J]."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from ...arrays import Arrays, Found
from ...skeleton import SURE_SCORE
from ...structures import LabelMap, Size
from .field import Field, Result, Row

_VALUES = "x", "y", "score"


class Keypoints(Field):
    """Points are written as x, y and score in turn. One that a class lacks is three zeros."""

    key = "keypoints"
    arrays = "keypoints", "keypoint_scores"
    # A point lies on a pixel, and rounding can choose the next one.
    tolerances: ClassVar = {"point": 1.25, "point score": 0.05}

    def encoded(self, found: Found, size: Size) -> list[list[float]]:
        scores = found.keypoint_scores.astype(float)[..., None]
        places = np.where(scores == 0, 0, found.keypoints.astype(float).round(3))
        return [points.ravel().tolist() for points in np.concatenate((places, scores), -1)]

    def columns(self, classes: LabelMap) -> list[str]:
        names = classes.skeleton.names if classes.skeleton else ()
        return [f"{name}_{value}" for name in names for value in _VALUES]

    def cells(self, entries: Sequence[Result], classes: LabelMap) -> list[Row]:
        assert classes.skeleton
        columns, points_of = self.columns(classes), classes.skeleton.points_of
        return [
            {
                columns[n]: round(entry[self.key][n], 4)
                for point in points_of(entry["category_name"])
                for n in range(3 * point, 3 * point + 3)
            }
            for entry in entries
        ]

    def joined(self, parts: Found, box: np.ndarray, weights: np.ndarray | None) -> Arrays:
        """The best whole view's points, or else each point of the piece that is surest of it.

        Two views may swap left and right, so their mean could lie on neither side.
        """
        best = parts.keypoint_scores.argmax(0) if weights is None else weights.argmax()
        points = np.arange(parts.keypoints.shape[1])
        return {name: vars(parts)[name][best, points] for name in self.arrays}

    def differences(self, expected: Found, actual: Found) -> Arrays:
        """Of the sure points. Rounding can move a doubtful one to another peak of its heat map."""
        sure = np.maximum(expected.keypoint_scores, actual.keypoint_scores) >= SURE_SCORE
        return {
            "point": (expected.keypoints - actual.keypoints)[sure],
            "point score": (expected.keypoint_scores - actual.keypoint_scores)[sure],
        }
