"""The pixel at which a heat map peaks, once it is resized bicubically to its box.

Resizing would give each box a shape of its own, and work that grows with its area. So the same
interpolation is evaluated at only some of the box's pixels: first on an even grid, then on ever
finer grids around the best of those.
"""

import torch
from torch import Tensor
from torch.nn import functional

from anydet.ops.dispatch import is_eager_cpu, split_alike
from anydet.ops.precision import without_autocast

_A = -0.75  # torch's cubic
_LOWEST = -1e30
_GRID = 112  # the side of the first grid, which has all the pixels of a smaller box
_CANDIDATES = 5  # an axis; a peak between that grid's pixels can be higher than one on it
_REACH, _ROUNDS, _FINER = 2, 3, 3  # strides to each side; each round's strides are a third
_MAPS_IN_CACHE, _MAPS_AT_ONCE = 160, 8192  # on a CPU, and elsewhere; each needs 120 kB


def _taps(pixels: Tensor, lengths: Tensor, cells: int) -> tuple[Tensor, Tensor]:
    """The cells [..., 4] that `pixels` [...] read along an axis of `lengths`, and their weights."""
    places = ((pixels + 0.5) * (cells / lengths) - 0.5)[..., None]
    taps = places.floor() + torch.arange(-1, 3, device=pixels.device)
    apart = (taps - places).abs()
    near = ((_A + 2) * apart - (_A + 3)) * apart * apart + 1
    far = ((_A * apart - 5 * _A) * apart + 8 * _A) * apart - 4 * _A
    return taps.clamp(0, cells - 1).long(), torch.where(apart <= 1, near, far)


def _summits(values: Tensor) -> Tensor:
    """The a and b [R, 2, J, c] of the highest summits in the skyline of `values` [R, J, a, b]."""
    tops = values.amax(2)
    around = functional.pad(tops, (1, 1), value=_LOWEST)
    is_summit = (tops > around[..., :-2]) & (tops >= around[..., 2:])
    b = tops.masked_fill(~is_summit, _LOWEST).topk(_CANDIDATES).indices
    a = values.gather(3, b[:, :, None].expand(-1, -1, values.shape[2], -1)).argmax(2)
    return torch.stack((a, b), 1)


def _candidates(maps: Tensor, lengths: Tensor) -> Tensor:
    """Promising pixels [R, J, c, 2] of an even grid. Two in one row still differ in column."""
    side = maps.shape[-1]
    cells, lengths = torch.arange(side, device=maps.device), lengths[..., None]
    pixels = (torch.arange(_GRID, device=maps.device) + 0.5) * (lengths / _GRID).clamp(min=1)
    pixels = torch.minimum(pixels.floor(), lengths - 1)
    taps, weights = _taps(pixels, lengths, side)  # [R, 2, _GRID, 4]
    across, down = ((taps[..., None] == cells) * weights[..., None]).sum(3).mT.unbind(1)
    with without_autocast(maps.device):
        columns = (maps.flatten(1, 2) @ across).unflatten(1, (-1, side)).mT
        values = (columns.flatten(1, 2) @ down).unflatten(1, (-1, _GRID))  # [R, J, x, y]
    by_rows, by_columns = _summits(values), _summits(values.mT).flip(1)
    chosen = pixels.gather(2, torch.cat((by_rows, by_columns), 3).flatten(2))
    return chosen.mT.unflatten(1, (maps.shape[1], -1))


def _best_around(
    maps: Tensor, lengths: Tensor, pixels: Tensor, strides: Tensor
) -> tuple[Tensor, Tensor]:
    """The highest value [R, J, c] on a small grid around each of `pixels`, and its own pixel."""
    side, count = maps.shape[-1], 2 * _REACH + 1
    lengths, strides = lengths[:, None, None, :, None], strides[:, None, None, :, None]
    steps = torch.arange(-_REACH, _REACH + 1, device=maps.device)
    grid = torch.minimum((pixels[..., None] + steps * strides).clamp(min=0), lengths - 1)
    taps, weights = _taps(grid, lengths, side)  # [R, J, c, 2, count, 4]
    (x, y), (across, down) = taps.flatten(4).unbind(3), weights.unbind(3)
    read = maps.flatten(2).gather(2, (y[..., None] * side + x[..., None, :]).flatten(2))
    rows = (read.unflatten(2, (-1, 4 * count, count, 4)) * across[:, :, :, None]).sum(-1)
    values = (rows.unflatten(3, (count, 4)) * down[..., None]).sum(4)
    top, best = values.flatten(3).max(3)
    return top, grid.gather(4, torch.stack((best % count, best // count), 3)[..., None])[..., 0]


def _peak_pixels(maps: Tensor, lengths: Tensor) -> Tensor:
    pixels, strides = _candidates(maps, lengths), lengths / _GRID
    for _ in range(_ROUNDS):
        strides = (strides / _FINER).ceil()
        values, pixels = _best_around(maps, lengths, pixels, strides)
    return pixels.gather(2, values.argmax(2)[..., None, None].expand(-1, -1, 1, 2))[:, :, 0]


def peaks(maps: Tensor, boxes: Tensor) -> Tensor:
    """The x and y [R, J, 2] of the peaks of float32 `maps` [R, J, M, M], in `boxes` [R, 4]."""
    sides = (boxes[:, 2:] - boxes[:, :2]).clamp(min=1)
    lengths = sides.ceil()
    at_once = _MAPS_IN_CACHE if is_eager_cpu(maps) else _MAPS_AT_ONCE
    parts = split_alike(max(1, at_once // maps.shape[1]), maps, lengths)
    pixels = torch.cat([_peak_pixels(*part) for part in parts])
    return boxes[:, None, :2] + (pixels + 0.5) * (sides / lengths)[:, None]
