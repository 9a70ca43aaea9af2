"""Cutting maps [N, C, h, w] into square tiles, and taking those to Winograd's domain and back.

In that domain a tile has P = p x p values per channel. T counts the tiles of a band, which is as
much as lets each stage find the last one's result in the cache.

Along one axis, a value is a weighted sum of a few cells. `embedding_bag` computes such sums from
where the cells lie, so one call pads, cuts and transforms. Matrix products would need the tiles
copied out first, and take longer.
"""

import itertools
import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from anydet.ops.bins import weighted_rows
from anydet.ops.cpu.products import goes_to_onednn
from anydet.ops.cpu.scratch import product, scratch
from anydet.ops.cpu.winograd_matrices import cell_taps, tile_taps

_TILES_AT_ONCE = 256
# `embedding_bag` allocates its result. From 4 MiB on, that can be new pages each time in training.
_PIECE_BYTES = 4 * 10**6
_KERNEL_COST = 48  # transforming and reading the kernels takes as long as this many tiles do
_HEAD_ROI = (14, 14)
WIDE = 512  # channels, with which the products take nearly all of the time


class Band(NamedTuple):
    """Some whole images, or some rows of one."""

    images: range
    rows: range

    def of(self, x: Tensor) -> Tensor:
        """Maps [N, C, h, w] -> this part of them, as [n, rows, w, C]."""
        images, rows = self
        return x.permute(0, 2, 3, 1)[images.start : images.stop, rows.start : rows.stop]


def _evenly(whole: range, most: int, unit: int = 1) -> list[range]:
    """Parts of about equal length, each of at most `most` units, or of one."""
    units = math.ceil(len(whole) / unit)
    length = unit * math.ceil(units / math.ceil(units / max(most, 1)))
    return [whole[start : start + length] for start in range(0, len(whole), length)]


class _Sums(NamedTuple):
    """The rows of a table that each sum adds up, and their weights. Both are [sums, k]."""

    rows: Tensor
    weights: Tensor

    def of(self, table: Tensor) -> Tensor:
        """[rows, C] -> [sums, C]. Unless it is detached, torch prepares a backward pass too."""
        return weighted_rows.plain(table.detach(), self.rows, self.weights)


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

    def _count(self, band: Band, width: int) -> int:
        down, across = (math.ceil(cells / self.side) for cells in (len(band.rows), width))
        return len(band.images) * down * across

    def _split(self, band: Band, width: int, tiles: int) -> list[Band]:
        """Parts with at most that many `tiles`, or with one row of them."""
        per_image = self._count(band, width) // len(band.images)
        images = _evenly(band.images, tiles // per_image)
        rows = _evenly(band.rows, tiles // math.ceil(width / self.side), self.side)
        return [Band(*pair) for pair in itertools.product(images, rows)]

    def bands(self, x: Tensor) -> list[Band]:
        """The parts of maps `x` [N, C, h, w] whose tiles are multiplied at once."""
        batch, _, height, width = x.shape
        return self._split(Band(range(batch), range(height)), width, _TILES_AT_ONCE)

    def _pieces(self, x: Tensor, band: Band) -> Iterator[tuple[Band, slice]]:
        """The parts of a band that are transformed at once, and their places among its tiles."""
        _, channels, _, width = x.shape
        tiles, first = _PIECE_BYTES // ((self.side + 2) ** 2 * channels * x.element_size()), 0
        for piece in self._split(band, width, tiles):
            count = self._count(piece, width)
            yield piece, slice(first, first + count)
            first += count

    def kernels(self, weight: Tensor, matrix: Tensor) -> Tensor:
        """`weight` [a, b, 3, 3] and `matrix` [P, 9] -> [P, a, b], in scratch memory."""
        if self.gapless:
            taps = weight.permute(2, 3, 0, 1).reshape(1, 9, -1)
            return product(matrix, taps, "kernels").view(-1, *weight.shape[:2])
        return product(matrix, weight.permute(0, 2, 3, 1).flatten(1, 2), "kernels").transpose(0, 1)

    def transform(self, x: Tensor, band: Band, margin: bool, name: str) -> Tensor:
        """A band of `x` [N, C, h, w] -> [P, T, C], in the scratch memory of that name.

        With `margin`, a tile also reads the cells around it.
        """
        values, tiles, channels = (self.side + 2) ** 2, self._count(band, x.shape[3]), x.shape[1]
        if self.gapless:
            out = scratch(name, x, values, tiles, channels).transpose(0, 1)
        else:
            out = scratch(name, x, tiles, values, channels)
        for (images, rows), place in self._pieces(x, band):
            above = min(rows.start, 1)
            cells = Band(images, range(rows.start - above, rows.stop + 1)).of(x).contiguous()
            down, across = _to_domain(self, cells.shape[:3], above, above + len(rows), margin)
            out[place] = across.of(down.of(cells.flatten(0, 2))).view(-1, values, channels)
        return out.transpose(0, 1)

    def write(self, products: Tensor, bias: Tensor | None, out: Tensor, band: Band) -> None:
        """Turn contiguous `products` [P, T, C] into a band of `out` [N, C, h, w]."""
        for piece, tiles in self._pieces(out, band):
            place = piece.of(out)
            across, down = _from_domain(self, place.shape[:3], products.shape[1])
            cells = down.of(across.of(products.flatten(0, 1)[tiles.start :])).view(place.shape)
            if bias is None:
                place.copy_(cells)
            else:
                torch.add(cells, bias, out=place)


def _sums(rows: Tensor, weights: Tensor, dtype: torch.dtype) -> _Sums:
    weights = weights.expand_as(rows).to(dtype)
    return _Sums(rows.flatten(0, -2).contiguous(), weights.flatten(0, -2).contiguous())


@lru_cache(64)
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
    return first, _sums(rows, across.weights[:, None], tiling.dtype)


@lru_cache(64)
def _from_domain(tiling: Tiling, shape: torch.Size, tiles: int) -> tuple[_Sums, _Sums]:
    """The sums across and then down, from the first of so many `tiles` to cells of `shape`."""
    side, (images, height, width) = tiling.side, shape
    down, across = cell_taps(side, height), cell_taps(side, width)
    grid = images, math.ceil(height / side), math.ceil(width / side)
    rows = _numbered(side + 2, side + 2, 1, 1, 1) * tiles + _numbered(*grid)
    rows = rows.permute(2, 3, 0, 4, 1).flatten(3)[..., across.places]
    rows = rows.transpose(2, 3)  # [n, tiles down, w, p, k]
    first = _sums(rows, across.weights[:, None], tiling.dtype)
    rows = _numbered(*rows.shape[:-1]).transpose(2, 3).flatten(1, 2)[:, down.places]
    rows = rows.transpose(2, 3)  # [n, h, w, k]
    return first, _sums(rows, down.weights[:, None], tiling.dtype)


def tiling_for(x: Tensor, learning: bool) -> Tiling:
    """The tiling that needs the least work for maps `x` [N, C, h, w].

    Larger tiles need fewer products and round more, so only wide layers learn with the largest.
    """
    batch, channels, height, width = x.shape

    def cost(side: int) -> int:
        tiles = batch * math.ceil(height / side) * math.ceil(width / side)
        return (side + 2) ** 2 * (tiles + _KERNEL_COST)

    largest = 5 if learning else 6
    if (height, width) == _HEAD_ROI and (channels >= WIDE or not learning):
        largest = 7
    return Tiling(min(range(4, largest + 1), key=cost), goes_to_onednn(x), x.dtype)
