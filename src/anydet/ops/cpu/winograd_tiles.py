"""Cutting maps [N, C, h, w] into square tiles, and taking those to Winograd's domain and back.

In that domain a tile has P = p x p values per channel. T counts the tiles of a band, which is as
much as lets each stage find the last one's result in the cache.

Along one axis, a value is a weighted sum of a few cells. `embedding_bag` computes such sums from
where the cells lie, so one call pads, cuts and transforms. Matrix products would need the tiles
copied out first, and take about three times as long.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from anydet.ops.cpu.products import goes_to_onednn
from anydet.ops.cpu.scratch import product
from anydet.ops.cpu.winograd_matrices import cell_taps, tile_taps

_TILES_AT_ONCE = 256
_KERNEL_COST = 48  # transforming and reading the kernels takes as long as this many tiles do
_MASK_ROI = (14, 14)


class Band(NamedTuple):
    """Some whole images, or some rows of one."""

    images: slice
    top: int
    bottom: int


class _Sums(NamedTuple):
    """The rows of a table that each sum adds up, and their weights. Both are [sums, k]."""

    rows: Tensor
    weights: Tensor

    def of(self, table: Tensor) -> Tensor:
        """[rows, C] -> [sums, C]. Unless it is detached, torch prepares a backward pass too."""
        return functional.embedding_bag(
            self.rows, table.detach(), mode="sum", per_sample_weights=self.weights
        )


def _numbered(*shape: int) -> Tensor:
    """The row of each cell, in a table that holds cells of this shape."""
    return torch.arange(math.prod(shape), dtype=torch.int32).view(shape)


class Tiling(NamedTuple):
    """A way to cut maps into tiles.

    torch copies a factor [P, T, C] for oneDNN unless it is `gapless`, that is contiguous. MKL takes
    strides, and the transforms are faster with each tile's values close together.
    """

    side: int
    gapless: bool
    dtype: torch.dtype

    def bands(self, x: Tensor) -> Iterator[Band]:
        """The parts of maps `x` [N, C, h, w] that are transformed at once, about equal in size."""
        batch, _, height, width = x.shape
        down = math.ceil(height / self.side)
        tiles = down * math.ceil(width / self.side)
        rows = self.side * math.ceil(down / math.ceil(tiles / _TILES_AT_ONCE))
        images = math.ceil(batch / math.ceil(batch / max(1, _TILES_AT_ONCE // tiles)))
        for first in range(0, batch, images):
            for top in range(0, height, rows):
                yield Band(slice(first, first + images), top, min(top + rows, height))

    def kernels(self, weight: Tensor, matrix: Tensor) -> Tensor:
        """`weight` [a, b, 3, 3] and `matrix` [P, 9] -> [P, a, b], in scratch memory."""
        if self.gapless:
            taps = weight.permute(2, 3, 0, 1).reshape(1, 9, -1)
            return product(matrix, taps, "kernels").view(-1, *weight.shape[:2])
        return product(matrix, weight.permute(0, 2, 3, 1).flatten(1, 2), "kernels").transpose(0, 1)

    def transform(self, x: Tensor, band: Band, margin: bool) -> Tensor:
        """A band of `x` [N, C, h, w] -> [P, T, C]. `margin` adds the cells around each tile."""
        start = max(band.top - 1, 0)
        cells = x.permute(0, 2, 3, 1)[band.images, start : band.bottom + 1].contiguous()
        down, across = _to_domain(
            self, cells.shape[:3], band.top - start, band.bottom - start, margin
        )
        values = across.of(down.of(cells.flatten(0, 2)))
        if self.gapless:
            return values.unflatten(0, ((self.side + 2) ** 2, -1))
        return values.unflatten(0, (-1, (self.side + 2) ** 2)).transpose(0, 1)

    def write(self, products: Tensor, bias: Tensor | None, out: Tensor, band: Band) -> None:
        """Turn contiguous `products` [P, T, C] into a band of `out` [N, C, h, w]."""
        place = out.permute(0, 2, 3, 1)[band.images, band.top : band.bottom]
        across, down = _from_domain(self, place.shape[:3])
        cells = down.of(across.of(products.flatten(0, 1))).view(place.shape)
        if bias is None:
            place.copy_(cells)
        else:
            torch.add(cells, bias, out=place)


def _sums(rows: Tensor, weights: Tensor, dtype: torch.dtype) -> _Sums:
    weights = weights.expand_as(rows).to(dtype)
    return _Sums(rows.flatten(0, -2).contiguous(), weights.flatten(0, -2).contiguous())


@lru_cache(32)
def _to_domain(
    tiling: Tiling, shape: torch.Size, top: int, bottom: int, margin: bool
) -> tuple[_Sums, _Sums]:
    """The sums down and then across cells of `shape` [n, h, w], for rows `top` to `bottom`."""
    _, height, width = shape
    down = tile_taps(tiling.side, margin, height, top, bottom)
    across = tile_taps(tiling.side, margin, width, 0, width)
    rows = _numbered(*shape)[:, down.places].movedim(4, 2)  # [n, tiles down, w, p, k]
    first = _sums(rows, down.weights[:, None], tiling.dtype)
    rows = _numbered(*rows.shape[:-1])[:, :, across.places]
    rows = rows.movedim(5, 3)  # [n, tiles down, tiles across, p, p, k]
    weights = across.weights[:, None].expand_as(rows)
    if tiling.gapless:
        rows, weights = (each.movedim((3, 4), (0, 1)) for each in (rows, weights))
    return first, _sums(rows, weights, tiling.dtype)


@lru_cache(32)
def _from_domain(tiling: Tiling, shape: torch.Size) -> tuple[_Sums, _Sums]:
    """The sums across and then down the products, which give cells of `shape` [n, h, w]."""
    side, (images, height, width) = tiling.side, shape
    down, across = cell_taps(side, height), cell_taps(side, width)
    rows = _numbered(side + 2, side + 2, images, math.ceil(height / side), math.ceil(width / side))
    rows = rows.permute(2, 3, 0, 4, 1).flatten(3)[..., across.places]
    rows = rows.transpose(2, 3)  # [n, tiles down, w, p, k]
    first = _sums(rows, across.weights[:, None], tiling.dtype)
    rows = _numbered(*rows.shape[:-1]).transpose(2, 3).flatten(1, 2)[:, down.places]
    rows = rows.transpose(2, 3)  # [n, h, w, k]
    return first, _sums(rows, down.weights[:, None], tiling.dtype)


def tiling_for(x: Tensor, learning: bool) -> Tiling:
    """The tiling that needs the least work for maps `x` [N, C, h, w].

    Larger tiles need fewer products and round more, so the largest are kept from the gradients.
    """
    batch, _, height, width = x.shape

    def cost(side: int) -> int:
        tiles = batch * math.ceil(height / side) * math.ceil(width / side)
        return (side + 2) ** 2 * (tiles + _KERNEL_COST)

    largest = 5 if learning else 7 if (height, width) == _MASK_ROI else 6
    return Tiling(min(range(4, largest + 1), key=cost), goes_to_onednn(x), x.dtype)
