"""Recognising images from a few numbers each, which a model's file can carry.

A *look* is a random projection of an image's thumbnail, and a *layout* one of its boxes. Both keep
distances, and neither is a picture. A small distance alone proves little: the images of a fixed
camera are all close to each other. So a match must also stand out from the other images.
"""

import hashlib
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from anydet.datasets.index import Index
from anydet.datasets.splits.near_duplicates import SIDE, THUMBNAIL_BYTES, patterns

_PROJECTIONS = 32
LOOK_SIZE, LAYOUT_SIZE = _PROJECTIONS + 3, 16
_CHUNK = 8192  # images whose temporary arrays are held at once
_COLOUR_UNIT = 280  # grey levels of a channel's mean, for one unit of distance
_BOX_UNIT = 0.05  # of an image's sides; boxes that are further apart count as unrelated

_CROWD = 5, 12  # so many look-alikes are a scene, and no burst: a tenth of all, within these bounds
_ROUGH = 0.4  # standard deviations: the median step between the cells of a texture
_SIMILAR_LAYOUT = 0.8  # a distance between unit vectors
_FLIPPED_BITS, _UNRELATED_BITS = 3, 8  # of a signature


class _Match(NamedTuple):
    """A match is `within` a distance, and within a `share` of that to the neighbour of `rank`.

    Distances between looks are in standard deviations of the thumbnails; unrelated ones are 1.4.
    """

    within: float
    share: float
    rank: int


_SAVED_ANEW = _Match(0.08, 0.25, 2)
_NEAR_DUPLICATE = _Match(0.2, 0.2, _CROWD[0])
_SAME_TEXTURE = _Match(0.65, 0.6, 2)
_SAME_LAYOUT = _Match(0.03, 0.25, _CROWD[0])


def _fixed_noise(rows: int, columns: int) -> np.ndarray:
    """Numbers of mean 0 and variance 1. They outlast any random generator, as stored looks must."""
    values = np.frombuffer(hashlib.shake_256(b"anydet").digest(rows * columns), np.uint8)
    return ((values.reshape(rows, columns) - 127.5) / 73.9).astype(np.float32)


def looks(thumbnails: np.ndarray) -> np.ndarray:
    """[N, LOOK_SIZE] float16; zeros for an image that is blank, or has not been read."""
    result = np.zeros((len(thumbnails), LOOK_SIZE), np.float16)
    planes = _fixed_noise(THUMBNAIL_BYTES, _PROJECTIONS) / (THUMBNAIL_BYTES * _PROJECTIONS) ** 0.5
    for start in range(0, len(thumbnails) if thumbnails.size else 0, _CHUNK):
        pattern, colours = patterns(thumbnails[start : start + _CHUNK])
        projected = pattern.reshape(-1, THUMBNAIL_BYTES) @ planes
        both = np.concatenate((projected, colours / _COLOUR_UNIT), 1)
        result[start : start + _CHUNK] = both * projected.any(1, keepdims=True)
    return result


def layouts(index: Index) -> np.ndarray:
    """[N, LAYOUT_SIZE] int8, of length 127: random Fourier features of each image's boxes.

    They are zeros for an image without boxes. Classes have no part, as a class map changes them.
    """
    sums, owners = np.zeros((len(index), LAYOUT_SIZE)), index.image_of_object
    if index.has_boxes:
        start, sides = index.boxes[:, :2], index.boxes[:, 2:]
        sizes = np.tile(index.sizes[owners, ::-1].clip(min=1), 2)
        corners = np.concatenate((start, start + sides), 1) / sizes
        for n, frequencies in enumerate(_fixed_noise(LAYOUT_SIZE // 2, 4) / _BOX_UNIT):
            angles = corners @ frequencies
            sums[:, 2 * n] = np.bincount(owners, np.cos(angles), len(index))
            sums[:, 2 * n + 1] = np.bincount(owners, np.sin(angles), len(index))
    lengths = np.linalg.norm(sums, axis=1, keepdims=True).clip(min=1e-9)
    return (127 * sums / lengths).round().astype(np.int8)


def _is_texture(thumbnails: np.ndarray) -> np.ndarray:
    """[N] bool: fine detail fills the image, as in gravel or a field of cells.

    Resampling changes such a thumbnail far more than others, and chance never repeats it.
    """
    found = np.zeros(len(thumbnails), bool)
    for start in range(0, len(thumbnails), _CHUNK):
        cells = patterns(thumbnails[start : start + _CHUNK])[0].reshape(-1, 3, SIDE, SIDE)
        steps = [np.median(abs(np.diff(cells, axis=axis)), (1, 2, 3)) for axis in (2, 3)]
        found[start : start + _CHUNK] = np.minimum(*steps) > _ROUGH
    return found


def _turned_and_mirrored(thumbnails: np.ndarray) -> Iterator[np.ndarray]:
    """The eight ways in which saving or augmenting can lay the same pictures."""
    pictures = thumbnails.reshape(-1, SIDE, SIDE, 3)
    for side in (pictures, pictures[:, :, ::-1]):
        for turns in range(4):
            yield np.rot90(side, turns, (1, 2)).reshape(-1, THUMBNAIL_BYTES)


class _Neighbours:
    """Finds the nearest of the vectors `known` [M, D]. Vectors of zeros are nobody's neighbour."""

    def __init__(self, known: np.ndarray) -> None:
        from scipy.spatial import KDTree  # slow to import, and only for scoring

        rows = np.flatnonzero(known.any(1))
        vectors = known[rows].astype(np.float64)
        self.axes = np.linalg.eigh(vectors.T @ vectors)[1]  # along which a tree prunes far more
        self.tree, self.rows = KDTree(vectors @ self.axes, 64), np.append(rows, -1)

    def _of(self, vectors: np.ndarray, count: int, within: float) -> tuple[np.ndarray, np.ndarray]:
        """Distances and rows, both [N, count], the nearest first; inf and -1 past `within`."""
        ranks = range(1, count + 1)
        distances, places = self.tree.query(
            vectors @ self.axes, ranks, distance_upper_bound=within, workers=-1
        )
        return distances, self.rows[places]

    def matches(
        self, vectors: np.ndarray, match: _Match
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Pairs of rows, in `vectors` and in `known`, the nearest last."""
        asked = np.flatnonzero(vectors.any(1))
        asked = asked[self._of(vectors[asked], 1, match.within)[1][:, 0] >= 0]
        distances, rows = self._of(vectors[asked], match.rank, match.within / match.share)
        close = distances < np.minimum(match.within, match.share * distances[:, -1:])
        for rank in reversed(range(match.rank - 1)):
            yield asked[close[:, rank]], rows[close[:, rank], rank]


def twins_by_look(index: Index, known_looks: np.ndarray, known_layouts: np.ndarray) -> np.ndarray:
    """[N] for each image, the row of a known one that it copies or nearly repeats, or else -1."""
    twins = np.full(len(index), -1)
    if not (index.thumbnails.size and known_looks.any()):
        return twins
    own_looks, own_layouts = looks(index.thumbnails).astype(np.float32), layouts(index) / 127
    by_look, known_layouts = _Neighbours(known_looks), known_layouts / 127

    # A near-duplicate has its objects in about the same places.
    near = _NEAR_DUPLICATE._replace(rank=int(np.clip(len(known_looks) // 10, *_CROWD)))
    textures = own_looks * _is_texture(index.thumbnails)[:, None]
    for ours, theirs in chain(
        by_look.matches(textures, _SAME_TEXTURE),
        by_look.matches(own_looks, near),
    ):
        moved = np.linalg.norm(own_layouts[ours] - known_layouts[theirs], axis=1)
        twins[ours[moved < _SIMILAR_LAYOUT]] = theirs[moved < _SIMILAR_LAYOUT]

    # Where objects are too small for a thumbnail, their boxes tell a copy from the others.
    if known_layouts.any():
        for ours, theirs in _Neighbours(known_layouts).matches(own_layouts, _SAME_LAYOUT):
            same = np.linalg.norm(own_looks[ours] - known_looks[theirs], axis=1) < near.within
            twins[ours[same]] = theirs[same]

    # A copy that stands out alone needs no boxes: it may have been labelled anew, or turned.
    for thumbnails in _turned_and_mirrored(index.thumbnails):
        for ours, theirs in by_look.matches(looks(thumbnails), _SAVED_ANEW):
            twins[ours] = theirs
    return twins


def twins_by_signature(own: np.ndarray, known: np.ndarray) -> np.ndarray:
    """[N] the same from `signatures` alone, which is all that the files of one release have."""
    twins, rows = np.full(len(own), -1), np.flatnonzero(known)
    known = known[rows]
    for row in np.flatnonzero(own).tolist() if len(rows) else ():
        flipped = np.bitwise_count(known ^ own[row])
        if flipped.min() <= _FLIPPED_BITS and (flipped < _UNRELATED_BITS).sum() == 1:
            twins[row] = rows[flipped.argmin()]
    return twins
