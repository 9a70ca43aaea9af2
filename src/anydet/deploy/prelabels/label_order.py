"""The order in which to correct pre-labels: those that teach the model most come first."""

from collections.abc import Mapping

import numpy as np

from anydet.datasets.splits.near_duplicates import THUMBNAIL_BYTES, patterns, scenes
from anydet.deploy.prelabels.variety import by_variety
from anydet_runtime.outputs.coco_results import Result

_SITTING = 20  # images; among so few, it is all one to the model which is labelled first


def uncertainty(results: list[Result], thresholds: Mapping[str, float]) -> float:
    """The number of close decisions in an image; for a classifier, 1 less its lead.

    A detection counts 1 at its threshold, and falls to 0 at a score of 0 or 1.
    """
    if results and "top" in results[0]:
        first, second = (best["score"] for best in results[0]["top"][:2])
        return 1 - (first - second)
    nearness = (
        np.interp(each["score"], (0, thresholds[each["category_name"]], 1), (0, 1, 0))
        for each in results
    )
    return float(sum(value**2 for value in nearness))


def weights_of(doubts: np.ndarray, empty: np.ndarray) -> np.ndarray:
    """[N] from 1 for the surest image to 3 for the least sure. An `empty` one has at least 2."""
    weights = 1 + 2 * np.searchsorted(np.sort(doubts), doubts) / max(len(doubts) - 1, 1)
    return np.where(empty, weights.clip(min=2), weights)


def _turns(order: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """[N] how many images of its kind come before each one of `order`."""
    by_kind = np.argsort(kinds[order], kind="stable")
    sorted_kinds, turns = kinds[order][by_kind], np.empty(len(order), int)
    turns[by_kind] = np.arange(len(order)) - np.searchsorted(sorted_kinds, sorted_kinds)
    return turns


def labelling_order(doubts: np.ndarray, empty: np.ndarray, thumbnails: np.ndarray) -> np.ndarray:
    """[N] rows: one image of each scene before any scene's second.

    The first round goes by variety, a sitting at a time. Within a sitting or a later round, the
    `empty` images take turns with the least certain of the others. A model that finds nothing is
    sure of it, and may have missed everything.
    """
    order = np.lexsort((-doubts, ~empty))
    repeats = np.empty(len(order), int)
    repeats[order] = _turns(order, scenes(thumbnails))
    firsts = np.flatnonzero(repeats == 0)
    looks = patterns(thumbnails[firsts])[0].reshape(-1, THUMBNAIL_BYTES) / THUMBNAIL_BYTES**0.5
    varied = firsts[by_variety(looks, weights_of(doubts[firsts], empty[firsts]))]
    rounds = len(order) + repeats
    rounds[varied] = np.arange(len(varied)) // _SITTING
    turns = _turns(order, 2 * rounds + empty)
    return order[np.lexsort((turns, rounds[order]))]
