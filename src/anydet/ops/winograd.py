"""3 x 3 convolutions with a quarter of the multiplications (Lavin and Gray, 2016).

A tile of 4 x 4 outputs takes 36 products per pair of channels, in place of 144. torch's CPU
kernels do not use this. The result differs from theirs by about 2e-6 of its size, so the method
suits float32 and nothing coarser. T counts tiles.
"""

import math
import threading
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

_POINTS = (0, 0.625, -0.625, 1.5, -1.5)  # these round less than the usual 0, 1, -1, 2, -2
_TILES_AT_ONCE = 256  # so that each stage finds the last one's result in the cache
_PER_THREAD = threading.local()

_Band = tuple[slice, int, int]  # some images, and their rows from and to


class _Transforms(NamedTuple):
    window: Tensor  # [36, 36], for the 6 x 6 inputs of a tile
    kernel: Tensor  # [36, 9]
    tile: Tensor  # [36, 16]; its transpose leads back to the outputs


@cache
@torch.inference_mode(False)
def _transforms(dtype: torch.dtype) -> _Transforms:
    points = torch.tensor(_POINTS, dtype=torch.float64)

    def evaluation(terms: int) -> Tensor:  # of a polynomial, at the points and at infinity
        return torch.cat((torch.vander(points, terms, increasing=True), torch.eye(terms)[-1:]))

    per_axis = evaluation(6).inverse().T.contiguous(), evaluation(3), evaluation(4)
    return _Transforms(*(torch.kron(matrix, matrix).to(dtype) for matrix in per_axis))


def _tiles(side: int) -> int:
    return -(-side // 4)


def _bands(x: Tensor) -> Iterator[_Band]:
    batch, _, height, width = x.shape
    parts = -(-_tiles(height) * _tiles(width) // _TILES_AT_ONCE)
    rows = 4 * -(-_tiles(height) // parts)
    images = max(1, _TILES_AT_ONCE // (_tiles(height) * _tiles(width)))
    for first in range(0, batch, images):
        for top in range(0, height, rows):
            yield slice(first, first + images), top, min(top + rows, height)


def _scratch(name: str, like: Tensor, *shape: int) -> Tensor:
    """Memory that the next call reuses, where fresh blocks would fragment the heap."""
    held, key, size = vars(_PER_THREAD), f"{name} {like.dtype}", math.prod(shape)
    if key not in held or len(held[key]) < size:
        with torch.inference_mode(False):
            held[key] = torch.empty(size, dtype=like.dtype)
    return held[key][:size].view(shape)


def _product(first: Tensor, second: Tensor, name: str) -> Tensor:
    """[n, a, b] or [a, b], times [n, b, c], in the scratch memory of that name."""
    out = _scratch(name, second, len(second), first.shape[-2], second.shape[2])
    return torch.bmm(first.expand(len(second), -1, -1), second, out=out)


def _transformed(x: Tensor, band: _Band, matrix: Tensor) -> Tensor:
    """Cut a band of `x` [N, C, h, w] into the squares that `matrix` takes. Returns [36, T, C]."""
    (images, top, bottom), (_, channels, height, width) = band, x.shape
    side = math.isqrt(matrix.shape[1])
    margin = (side - 4) // 2
    first, last = top - margin, top + 4 * _tiles(bottom - top) + margin
    cells, above = x.permute(0, 2, 3, 1)[images, max(first, 0) : last], max(-first, 0)
    shape = len(cells), last - first, 4 * _tiles(width) + 2 * margin, channels
    if cells.shape != shape:
        padded = _scratch("products", x, *shape).zero_()
        padded[:, above : height - first, margin : margin + width] = cells
        cells = padded
    squares = cells.unfold(1, side, 4).unfold(2, side, 4).permute(0, 1, 2, 4, 5, 3)
    squares = _scratch("squares", x, *squares.shape).copy_(squares)
    return _product(matrix, squares.view(-1, side * side, channels), f"from {side}").transpose(0, 1)


def _write(windows: Tensor, kernels: Tensor, bias: Tensor | None, out: Tensor, band: _Band) -> None:
    """Turn `windows` [36, T, a] and `kernels` [36, a, b] into a band of `out` [N, b, h, w]."""
    (images, top, bottom), (_, channels, _, width) = band, out.shape
    products = _product(windows, kernels, "products").transpose(0, 1)
    tiles = _product(_transforms(out.dtype).tile.T, products, "squares")
    if bias is not None:
        tiles += bias
    tiles = tiles.view(-1, _tiles(bottom - top), _tiles(width), 4, 4, channels).transpose(2, 3)
    place = out.permute(0, 2, 3, 1)[images, top:bottom]
    if (bottom - top) % 4 or width % 4:
        cells = _scratch("products", out, *tiles.shape).copy_(tiles).flatten(3, 4).flatten(1, 2)
        place.copy_(cells[:, : bottom - top, :width])
    else:
        place.view(tiles.shape).copy_(tiles)


def _kernels(weight: Tensor, matrix: Tensor) -> Tensor:
    """[a, b, 3, 3] -> [36, a, b], contiguous, which halves the time of the products."""
    taps = weight.permute(2, 3, 0, 1).reshape(1, 9, -1)
    return _product(matrix, taps, "kernels").view(36, *weight.shape[:2])


def _empty_maps(like: Tensor, channels: int) -> Tensor:
    shape = len(like), channels, *like.shape[2:]
    return torch.empty(shape, dtype=like.dtype, memory_format=torch.channels_last)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x, weight)
        transforms, out = _transforms(x.dtype), _empty_maps(x, len(weight))
        kernels = _kernels(weight.transpose(0, 1), transforms.kernel)
        for band in _bands(x):
            _write(_transformed(x, band, transforms.window), kernels, bias, out, band)
        return out

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        """The input's gradient is a convolution with the flipped kernels.

        The weights' gradient is that convolution's too, so both use one transform of `gradient`.
        """
        x, weight = context.saved_tensors
        for_x, for_weight, for_bias = context.needs_input_grad
        transforms = _transforms(x.dtype)
        flipping = transforms.kernel.flip(1)
        kernels = _kernels(weight, flipping)
        x_gradient = _empty_maps(x, x.shape[1]) if for_x else None
        sums = x.new_zeros(kernels.shape) if for_weight else None
        for band in _bands(x):
            windows = _transformed(gradient, band, transforms.window)
            if x_gradient is not None:
                _write(windows, kernels, None, x_gradient, band)
            if sums is not None:
                sums.baddbmm_(windows.mT, _transformed(x, band, transforms.tile))
        if sums is not None:
            sums = (flipping.T @ sums.flatten(1)).view(3, 3, *weight.shape[:2]).permute(2, 3, 0, 1)
        return x_gradient, sums, gradient.sum((0, 2, 3)) if for_bias else None


def winograd_conv(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Convolve `x` [N, C, h, w] on the CPU, with a stride and a padding of 1."""
    return _Convolution.apply(x, weight, bias)
