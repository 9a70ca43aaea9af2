"""Winograd's transforms along one axis, for tiles of `side` outputs and a kernel of 3.

A tile and a kernel are read as polynomials, and multiplied at side + 2 points. Each tile thus has
side + 2 values in Winograd's domain.
"""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

# By side; the last point is infinity. These round less than small whole numbers do. The relative
# error of a convolution is about 1e-6 at a side of 4, and doubles with each further cell.
_POINTS = {
    4: (0, 0.625, -0.625, 1.5, -1.5),
    5: (0.25, -0.25, 0.8125, -0.8125, 2, -2),
    6: (0, 0.5, -0.5, 1, -1, 2, -2),
    7: (0.25, -0.25, 0.6875, -0.6875, 1.125, -1.125, 2.25, -2.25),
}


class Taps(NamedTuple):
    """A sparse matrix: the k places that each of its rows adds up, and their weights."""

    places: Tensor
    weights: Tensor


def _evaluation(side: int, terms: int) -> Tensor:
    """[side + 2, terms], which gives a polynomial's values at the points."""
    points = torch.tensor(_POINTS[side], dtype=torch.float64)
    at_infinity = torch.eye(terms, dtype=torch.float64)[-1:]
    return torch.cat((torch.vander(points, terms, increasing=True), at_infinity))


def _sparse(matrix: Tensor) -> Taps:
    most = int((matrix.abs() > 1e-9).sum(1).max())
    places = matrix.abs().topk(most).indices.sort().values
    return Taps(places, matrix.gather(1, places))


@cache
@torch.inference_mode(False)
def kernel_matrix(side: int, dtype: torch.dtype) -> Tensor:
    """[(side + 2) ** 2, 9], which transforms a 3 x 3 kernel along both axes."""
    matrix = _evaluation(side, 3)
    return torch.kron(matrix, matrix).to(dtype)


def tile_taps(side: int, margin: bool, length: int, start: int, end: int) -> Taps:
    """[tiles, side + 2, k], from an axis of `length` cells to the tiles in `start` to `end`.

    With `margin`, a tile also reads a cell to either side. Cells beyond the axis count as zero.
    """
    matrix = _evaluation(side, side + 2).inverse().T if margin else _evaluation(side, side)
    places, weights = _sparse(matrix)
    places = torch.arange(start, end, side)[:, None, None] - int(margin) + places
    inside = places.clamp(0, length - 1)
    return Taps(inside, weights * (inside == places))


def cell_taps(side: int, length: int) -> Taps:
    """[length, k], from the values of an axis's tiles, tile after tile, back to its cells."""
    places, weights = _sparse(_evaluation(side, side).T)
    cells = torch.arange(length)
    tiles, within = cells // side, cells % side
    return Taps(tiles[:, None] * (side + 2) + places[within], weights[within])
