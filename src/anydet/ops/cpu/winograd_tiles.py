"""Two ways to cut maps [N, C, h, w] into tiles, and to take those to Winograd's domain and back.

In that domain a tile has P values per channel. T counts the tiles of a band, which is as much as
lets each stage find the last one's result in the cache.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from anydet.ops.cpu.products import goes_to_onednn
from anydet.ops.cpu.scratch import product, scratch

Band = tuple[slice, int, int]  # some images, and their rows from and to

_ROI_SIDE = 14
_MIN_ROIS = 16  # fewer would leave a band's products too thin


def _per_axis(*points: float) -> tuple[Tensor, Tensor, Tensor]:
    """The transforms of a tile's inputs with their margin, of a kernel, and of a bare tile."""
    values = torch.tensor(points, dtype=torch.float64)

    def evaluation(terms: int) -> Tensor:  # of a polynomial, at the points and at infinity
        return torch.cat((torch.vander(values, terms, increasing=True), torch.eye(terms)[-1:]))

    window = evaluation(len(points) + 1).inverse().T.contiguous()
    return window, evaluation(3), evaluation(len(points) - 1)


def _store(place: Tensor, cells: Tensor, bias: Tensor | None) -> None:
    if bias is None:
        place.copy_(cells)
    else:
        torch.add(cells, bias, out=place)


class Tiling(ABC):
    """A way to cut maps into tiles, with its transform matrices."""

    kernel: Tensor  # [P, 9]
    window: Tensor  # for `transform`, to take tiles with their margins
    tile: Tensor  # the same, without them

    @abstractmethod
    def bands(self, x: Tensor) -> Iterator[Band]:
        """The parts of maps `x` [N, C, h, w] that are transformed at once."""

    @abstractmethod
    def transform(self, x: Tensor, band: Band, matrix: Tensor, name: str) -> Tensor:
        """Return [P, T, C], in the scratch memory of that name."""

    @abstractmethod
    def write(self, products: Tensor, bias: Tensor | None, out: Tensor, band: Band) -> None:
        """Turn `products` [P, T, C], in the scratch memory "products", into a band of `out`."""


def _fours(side: int) -> int:
    return -(-side // 4)


class _MapTiling(Tiling):
    """Tiles of 4 x 4, for maps of any size."""

    _TILES_AT_ONCE = 256

    def __init__(self, dtype: torch.dtype) -> None:
        matrices = _per_axis(0, 0.625, -0.625, 1.5, -1.5)  # these round less than 0, 1, -1, 2, -2
        self.window, self.kernel, self.tile = (torch.kron(m, m).to(dtype) for m in matrices)

    def bands(self, x: Tensor) -> Iterator[Band]:
        batch, _, height, width = x.shape
        tiles = _fours(height) * _fours(width)
        rows = 4 * math.ceil(_fours(height) / math.ceil(tiles / self._TILES_AT_ONCE))
        images = max(1, self._TILES_AT_ONCE // tiles)
        for first in range(0, batch, images):
            for top in range(0, height, rows):
                yield slice(first, first + images), top, min(top + rows, height)

    def transform(self, x: Tensor, band: Band, matrix: Tensor, name: str) -> Tensor:
        (images, top, bottom), (_, channels, height, width) = band, x.shape
        side = math.isqrt(matrix.shape[1])
        margin = (side - 4) // 2
        first, last = top - margin, top + 4 * _fours(bottom - top) + margin
        cells, above = x.permute(0, 2, 3, 1)[images, max(first, 0) : last], max(-first, 0)
        shape = len(cells), last - first, 4 * _fours(width) + 2 * margin, channels
        if cells.shape != shape:
            padded, below = scratch("products", x, *shape), height - first
            padded[:, above:below, margin : margin + width] = cells
            padded[:, :above] = padded[:, below:] = 0
            padded[:, :, :margin] = padded[:, :, margin + width :] = 0
            cells = padded
        return self._to_domain(cells.unfold(1, side, 4).unfold(2, side, 4), matrix, name)

    def _to_domain(self, squares: Tensor, matrix: Tensor, name: str) -> Tensor:
        """[images, rows, columns, C, side, side] -> [P, T, C]."""
        squares = squares.movedim(3, -1)
        squares = scratch("squares", squares, *squares.shape).copy_(squares)
        return product(matrix, squares.flatten(3, 4).flatten(0, 2), name).transpose(0, 1)

    def _from_domain(self, products: Tensor) -> Tensor:
        """[P, T, C] -> [T, 16, C]."""
        return product(self.tile.T, products.transpose(0, 1), "squares")

    def write(self, products: Tensor, bias: Tensor | None, out: Tensor, band: Band) -> None:
        (images, top, bottom), (_, channels, _, width) = band, out.shape
        tiles = self._from_domain(products)
        tiles = tiles.view(-1, _fours(bottom - top), _fours(width), 4, 4, channels).transpose(2, 3)
        place = out.permute(0, 2, 3, 1)[images, top:bottom]
        if (bottom - top) % 4 or width % 4:
            cells = scratch("products", out, *tiles.shape).copy_(tiles).flatten(3, 4).flatten(1, 2)
            _store(place, cells[:, : bottom - top, :width], bias)
        else:
            _store(place.view(tiles.shape), tiles, bias)


class _GaplessMapTiling(_MapTiling):
    """The same, with [P, T, C] contiguous, since torch copies any other layout for oneDNN.

    MKL takes strides, and is faster with each tile's values close together.
    """

    _TILES_AT_ONCE = 512

    def _to_domain(self, squares: Tensor, matrix: Tensor, name: str) -> Tensor:
        squares = squares.permute(4, 5, 0, 1, 2, 3)
        cells = scratch("squares", squares, *squares.shape).copy_(squares)
        values = product(matrix, cells.view(1, matrix.shape[1], -1), name)
        return values.view(len(matrix), -1, squares.shape[-1])

    def _from_domain(self, products: Tensor) -> Tensor:
        cells = product(self.tile.T, products.view(1, len(products), -1), "squares")
        return cells.view(16, *products.shape[1:]).transpose(0, 1)


class _RoiTiling(Tiling):
    """Larger tiles for a mask's RoI, which takes 576 values in tiles of 4 x 4.

    A band is one row of tiles from many RoIs. Rows are so short that one matrix pads, cuts and
    transforms a whole one.
    """

    def __init__(self, dtype: torch.dtype, points: tuple[float, ...], at_once: int) -> None:
        self._at_once = at_once
        window, kernel, tile = _per_axis(*points, *(-point for point in points))
        self.kernel = torch.kron(kernel, kernel).to(dtype)
        self._side = tile.shape[1]
        self._starts = range(0, _ROI_SIDE, self._side)
        self.window, self.tile = (self._along_a_side(matrix).to(dtype) for matrix in (window, tile))

    def _along_a_side(self, matrix: Tensor) -> Tensor:
        """[values, cells of a tile] -> [values, tiles of a side, cells of a side]."""
        margin, last = (matrix.shape[1] - self._side) // 2, self._starts[-1]
        shifted = [functional.pad(matrix, (start, last - start)) for start in self._starts]
        return torch.stack(shifted, 1)[..., margin : margin + _ROI_SIDE].contiguous()

    def bands(self, x: Tensor) -> Iterator[Band]:
        rois = math.ceil(len(x) / math.ceil(len(x) / self._at_once))
        for first in range(0, len(x), rois):
            for top in self._starts:
                yield slice(first, first + rois), top, min(top + self._side, _ROI_SIDE)

    def transform(self, x: Tensor, band: Band, matrix: Tensor, name: str) -> Tensor:
        images, top, bottom = band
        rows = slice(max(top - 1, 0), bottom + 1)
        cells = x[images, :, rows].permute(2, 3, 0, 1)
        cells = scratch("products", x, *cells.shape).copy_(cells).view(1, len(cells), -1)
        down = product(matrix[:, top // self._side, rows], cells, "squares")
        across = product(matrix.flatten(0, 1), down.view(len(matrix), _ROI_SIDE, -1), name)
        return across.view(len(self.kernel), -1, x.shape[1])

    def write(self, products: Tensor, bias: Tensor | None, out: Tensor, band: Band) -> None:
        (images, top, bottom), (values, tiles, _) = band, self.tile.shape
        rows = products.view(values, values * tiles, -1)
        across = product(self.tile.flatten(0, 1).T, rows, "squares").view(1, values, -1)
        cells = product(self.tile[:, top // self._side, top:bottom].T, across, "products")
        place = out[images, :, top:bottom].permute(2, 3, 0, 1)
        _store(place, cells.view(place.shape), bias)


@cache
@torch.inference_mode(False)
def _tiling(rois: bool, learning: bool, gapless: bool, dtype: torch.dtype) -> Tiling:
    if not rois:
        return _GaplessMapTiling(dtype) if gapless else _MapTiling(dtype)
    if learning:  # tiles of 5 x 5: 441 values
        return _RoiTiling(dtype, (0.25, 0.8125, 2), at_once=50)
    # Tiles of 7 x 7: 324 values. They round five times as much, which is kept from the gradients.
    return _RoiTiling(dtype, (0.25, 0.6875, 1.125, 2.25), at_once=100)


def tiling_for(x: Tensor, learning: bool) -> Tiling:
    """The tiling that is fastest for maps `x` [N, C, h, w]."""
    rois = x.shape[2:] == (_ROI_SIDE,) * 2 and len(x) >= _MIN_ROIS
    return _tiling(rois, learning, goes_to_onednn(x), x.dtype)
