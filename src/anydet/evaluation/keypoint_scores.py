"""Scoring keypoints: COCO's object keypoint similarity (OKS), and each point's error in pixels."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from anydet.datasets.index import Index
from anydet.evaluation.coco_scores import IouType, Scorer, Scores
from anydet.evaluation.detection import DetectionEvaluator
from anydet.evaluation.matches import Matches
from anydet.evaluation.names import metric_safe
from anydet_runtime.errors import UserError, first_few
from anydet_runtime.outputs.coco_results import Result
from anydet_runtime.skeleton import COCO_PERSON
from anydet_runtime.structures import Size

DEFAULT_SIGMA = 0.05
_COCO_LIMIT = 20
_COCO_SIGMAS = np.repeat([0.26, 0.25, 0.35, 0.79, 0.72, 0.62, 1.07, 0.87, 0.89], [1] + [2] * 8) / 10


def sigmas_of(index: Index) -> np.ndarray:
    """[J] each point's tolerance, as a share of its object's size."""
    names, given = index.classes.point_names, index.keypoint_sigmas
    if isinstance(given, tuple) and len(given) != len(names):
        raise UserError(
            f"data.keypoint_sigmas has {len(given)} values, for the {len(names)} points "
            f"{first_few(names, 20)}. Give one for each, or one number for all."
        )
    if given is not None:
        return np.broadcast_to(given, len(names)).astype(float)
    if sorted(names) == sorted(COCO_PERSON.names):
        return _COCO_SIGMAS[[COCO_PERSON.names.index(name) for name in names]]
    return np.full(len(names), DEFAULT_SIGMA)


class Oks(IouType):
    """Compares points. An object without a labelled one is ignored."""

    name, key, title, measure = "keypoints", "keypoints", "Keypoints", "OKS"
    finds_objects = False

    def is_labelled(self, index: Index) -> bool:
        return bool(index.has_keypoints.any())

    def limit(self, index: Index, most: int) -> int:
        """COCO's 20, unless an image has more objects of one class with points."""
        pairs = index.image_of_object * len(index.classes) + index.labels
        counts = np.unique(pairs[index.has_keypoints], return_counts=True)[1]
        return most if counts.max(initial=0) > _COCO_LIMIT else min(most, _COCO_LIMIT)

    def truth(self, index: Index, item: int, size: Size) -> dict[str, Any]:
        points = index.keypoints(item)
        own = {self.key: points.ravel().tolist(), "num_keypoints": int((points[:, 2] > 0).sum())}
        return super().truth(index, item, size) | own

    def box(self, value: Any) -> list[float]:
        places = np.reshape(value, (-1, 3))[:, :2]
        return [*places.min(0).tolist(), *np.ptp(places, axis=0).tolist()]

    def read(self, value: Any, index: Index, size: Size) -> list[float]:
        values, count = np.array(value, float).ravel(), len(index.classes.point_names)
        if count and len(values) != 3 * count:
            raise ValueError(
                f"its keypoints have {len(values)} values, and the labels' {count} points need "
                f"{3 * count}: x, y and a score for each"
            )
        if not np.isfinite(values).all():
            raise ValueError("its keypoints are not all finite numbers")
        return values.tolist()

    def scorer(
        self, index: Index, rows: Iterable[int], results: list[Result], limit: int, scorer: Scorer
    ) -> Any:
        evaluation, sigmas = super().scorer(index, rows, results, limit, scorer), sigmas_of(index)
        evaluation.params.maxDets = [limit]
        evaluation.params.kpt_oks_sigmas = sigmas.tolist() if scorer == "hotcoco" else sigmas
        return evaluation

    def recalls(self, recall: np.ndarray, limits: list[int]) -> dict[str, np.ndarray]:
        return {"AR": recall[..., -1], "AR50": recall[0, :, -1], "AR75": recall[5, :, -1]}


OKS = Oks()


class PointErrors(NamedTuple):
    """The M objects with points that have been found. A point that is not labelled has NaN."""

    items: np.ndarray  # [M] their numbers in the index
    results: list[Result]  # M, what has found each
    pixels: np.ndarray  # [M, J] from each true point to the predicted one


def point_errors(index: Index, matches: Matches, results: list[Result]) -> PointErrors:
    """The errors of the `results` that `matches` has paired with objects."""
    found = zip(matches.items.tolist(), matches.numbers.tolist(), strict=True)
    has_points, shape = index.has_keypoints, (-1, len(index.classes.point_names), 3)
    pairs = {i: results[n] for i, n in found if i >= 0 and has_points[i] and OKS.key in results[n]}
    truth = np.reshape([index.keypoints(item) for item in pairs], shape)
    said = np.reshape([result[OKS.key] for result in pairs.values()], shape)
    pixels = np.linalg.norm((said - truth)[..., :2], axis=2)
    items = np.array(list(pairs), int)
    return PointErrors(items, list(pairs.values()), np.where(truth[..., 2] > 0, pixels, np.nan))


def _mean(errors: np.ndarray) -> float | None:
    return None if np.isnan(errors).all() else float(np.nanmean(errors))


class KeypointEvaluator(DetectionEvaluator):
    """COCO's scores, and the mean error of each point."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.sigmas = sigmas_of(self.index) if OKS in self.kinds else np.zeros(0)

    def errors(self) -> PointErrors:
        """Objects are paired by their boxes, as pairing by points would hide the worst errors."""
        return point_errors(self.index, self.matches(self.counted_by), self.results())

    def score(self) -> Scores:
        if OKS not in self.kinds:
            return super().score()
        pixels, names = self.errors().pixels, metric_safe(self.index.classes.point_names)
        each = {f"point_error/{name}": _mean(pixels[:, n]) for n, name in enumerate(names)}
        errors = {"pixel_error": _mean(pixels)} | each
        return super().score() | {f"{OKS.name}/{name}": value for name, value in errors.items()}

    def remarks(self) -> list[str]:
        if self.limits.get(OKS, 0) <= _COCO_LIMIT:
            return super().remarks()
        return [
            *super().remarks(),
            f"An image has more objects than the {_COCO_LIMIT} that COCO's keypoint AP counts, so "
            f"up to {self.limit} count here.",
        ]
