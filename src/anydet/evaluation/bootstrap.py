"""How far a score would move on other images of the same kind: the bootstrap over images.

A resample is a weight for each image, the number of times that it was drawn. So the detections are
matched once, and a resample only sums them anew.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from anydet.datasets.index import Index
from anydet.evaluation.matches import Matches

RESAMPLES = 1000
_TAIL = 0.025  # the chance on each side of an interval
_AT_ONCE = 2**21  # resamples times detections; that many sums stay in a CPU's cache
_RECALLS = torch.from_numpy(np.linspace(0, 1, 101))  # pycocotools' own, with their rounding


class Resampled(NamedTuple):
    """A score on each of S resamples. It is NaN where a resample has nothing to score."""

    overall: np.ndarray  # [S]
    by_class: np.ndarray  # [S, K]


def draw_weights(rows: Sequence[int], images: int, groups: np.ndarray | None = None) -> np.ndarray:
    """[1 + S, images] int32. The first has each of `rows` once, and the others are resamples.

    Images with one number in `groups` [images] are drawn together.
    """
    weights, rng = np.zeros((1 + RESAMPLES, images), np.int32), np.random.default_rng(0)
    weights[0, rows] = 1
    units, unit_of_row = np.unique(rows if groups is None else groups[rows], return_inverse=True)
    for resample in weights[1:]:
        drawn = rng.integers(len(units), size=len(units))
        resample[rows] = np.bincount(drawn, minlength=len(units))[unit_of_row]
    return weights


def interval(values: np.ndarray, together: int = 1) -> tuple[float | None, float | None]:
    """The 95% interval of a figure, from its `values` [1 + S] on the weights of `draw_weights`.

    It is widened so that `together` such intervals all hold at that rate, by Bonferroni's rule.
    AP runs high on few images, and higher again on their resamples. The second rise estimates the
    first, so the percentiles are lowered by twice that.
    """
    resampled, tail = values[1:][~np.isnan(values[1:])], _TAIL / together
    if np.isnan(values[0]) or not len(resampled):
        return None, None
    low, high = np.quantile(resampled, (tail, 1 - tail)) - 2 * (resampled.mean() - values[0])
    return float(min(low, values[0])), float(max(high, values[0]))


def score_interval(values: np.ndarray, images: int) -> tuple[float | None, float | None]:
    """The `interval` of a score from 0 to 1 that rests on so many unrelated `images`.

    Resamples have only the kinds of image that were drawn, so those of a few images or of a perfect
    score hardly vary. The interval also allows for a kind that chance has left out altogether.
    For a top-1 of 1, that gives Clopper and Pearson's bound.
    """
    low, high = interval(values)
    if low is None or high is None:
        return None, None
    score, known = float(values[0]), _TAIL ** (1 / images)  # the least share of the drawn kinds
    return max(min(low, score * known), 0.0), min(max(high, 1 - (1 - score) * known), 1.0)


def _columns(values: Tensor, chosen: Tensor) -> Tensor:
    """`values[:, chosen]`, which indexing does several times as slowly."""
    return values.gather(1, chosen.expand(len(values), -1))


def _running(weights: Tensor) -> Tensor:
    """[S, n] -> [S, 1 + n], the sum of the first 0, 1, ... n."""
    return torch.nn.functional.pad(weights.cumsum(1, dtype=torch.int32), (1, 0))


def _precisions(
    weights: Tensor, objects: Tensor, hits: Tensor, ignored: Tensor
) -> Iterator[Tensor]:
    """A class's AP [S] at each IoU, from its detections' `weights` [S, D] and `objects` [S]."""
    total = objects.double().clamp(min=1)[:, None]
    needed = (_RECALLS * total).floor()  # the hits that reach each recall
    needed = (needed + (needed / total < _RECALLS)).int()
    detections = _running(weights)
    for right, unscored in zip(hits, ignored, strict=True):
        places, skipped = right.nonzero()[:, 0], unscored.nonzero()[:, 0]
        found = _columns(weights, places).cumsum(1, dtype=torch.int32)
        reported = _columns(detections, places + 1)
        if len(skipped):
            reported -= _columns(
                _running(_columns(weights, skipped)), torch.searchsorted(skipped, places)
            )
        precision = torch.nn.functional.pad(found / reported.clamp(min=1), (0, 1))
        best_from_here = precision.flip(1).cummax(1).values.flip(1)
        yield best_from_here.gather(1, torch.searchsorted(found, needed)).double().mean(1)


def resampled_ap(matches: Matches, index: Index, weights: np.ndarray) -> Resampled:
    """COCO's AP on each resample of `weights` [S, N].

    It equals the scorer's on a set with those copies of each image, unless two detections of one
    image and class have the very same score.
    """
    by_class, drawn = np.full((len(weights), len(index.classes)), np.nan), torch.from_numpy(weights)
    true_labels, true_rows = index.labels[matches.objects], index.image_of_object[matches.objects]
    for label in np.unique(true_labels).tolist():
        own = np.flatnonzero(matches.labels == label)
        rows, truth = (
            torch.from_numpy(matches.rows[own]),
            torch.from_numpy(true_rows[true_labels == label]),
        )
        outcomes = [torch.from_numpy(field[:, own]) for field in (matches.hits, matches.ignored)]
        parts = []
        for some in drawn.split(max(1, _AT_ONCE // (len(rows) + len(truth)))):
            objects = _columns(some, truth).sum(1)
            ap = torch.stack(list(_precisions(_columns(some, rows), objects, *outcomes))).mean(0)
            parts.append(ap.masked_fill(objects == 0, torch.nan))
        by_class[:, label] = torch.cat(parts).numpy()
    return Resampled(torch.from_numpy(by_class).nanmean(1).numpy(), by_class)


def resampled_accuracy(right: np.ndarray, index: Index, weights: np.ndarray) -> Resampled:
    """Top-1, and each class's recall, on each resample. `right` is [N] bool."""
    classes = len(index.classes)
    hits, images = (
        np.stack([np.bincount(index.labels, row * counted, classes) for row in weights])
        for counted in (right, 1)
    )
    with np.errstate(invalid="ignore"):
        return Resampled(hits.sum(1) / images.sum(1), hits / images)
