"""An order of images in which any first few are typical of all, by bisecting k-means.

All images start as one cluster. The cluster that gains most from it is split in two, again and
again, and a half that has no image to stand for it yet gives its most typical one. So large and
varied scenes get many images, a stray image comes late, and the time grows as N log N.
"""

import heapq
from itertools import count

import numpy as np

_ITERATIONS = 4  # of the power method, and then of k-means
_SAME = 1e-4  # a squared distance that rounding explains


def _centred(features: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Offsets [N, D] from the weighted mean, and their squared lengths [N]."""
    offsets = features - weights @ features / weights.sum()
    return offsets, np.einsum("nd,nd->n", offsets, offsets)


def _split(
    offsets: np.ndarray, distances: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, float]:
    """[N] bool, each image's side; and by how much the weighted squared distances fall."""
    axis = offsets[distances.argmax()]
    for _ in range(_ITERATIONS):
        axis = (weights * (offsets @ axis)) @ offsets
        axis /= np.linalg.norm(axis)
    side = offsets @ axis > 0
    for _ in range(_ITERATIONS):
        shares = np.stack((weights * side, weights * ~side))
        masses = shares.sum(1)
        means = shares @ offsets / masses[:, None]
        lengths = np.square(means).sum(1)
        before, side = side, offsets @ (means[0] - means[1]) > (lengths[0] - lengths[1]) / 2
        if (before == side).all():
            break
    return side, float(masses @ lengths)


def by_variety(features: np.ndarray, weights: np.ndarray, labelled: int = 0) -> np.ndarray:
    """The rows to label, in order. Of images with the same features, only one is listed.

    Args:
        features: float32 [N, D], each of length 1 at most
        weights: [N], positive: how much each image counts, and is preferred within its cluster
        labelled: so many of the first rows stand for their clusters already, and are not listed
    """
    weights, taken = weights.astype(np.float32), np.arange(len(features)) < labelled
    order, queue, ties = list[int](), list[tuple[float, int, np.ndarray, np.ndarray]](), count()

    def add_cluster(rows: np.ndarray) -> None:
        if taken[rows].all():
            return
        offsets, distances = _centred(features[rows], weights[rows])
        if not taken[rows].any():
            order.append(rows[np.argmax(weights[rows] * np.exp(-distances))])
            taken[order[-1]] = True
        if distances.max() > _SAME:
            side, gain = _split(offsets, distances, weights[rows])
            heapq.heappush(queue, (-gain, next(ties), rows[side], rows[~side]))

    add_cluster(np.arange(len(features)))
    while queue:
        _, _, first, second = heapq.heappop(queue)
        add_cluster(first)
        add_cluster(second)
    return np.array(order, int)
