"""3 x 3 convolutions with a quarter of the multiplications (Lavin and Gray, 2016).

A tile of 4 x 4 outputs takes 36 products per pair of channels, in place of 144, and larger
tiles save more. torch's CPU kernels do not use this. The result differs from theirs by 1e-6 to 1e-5
of its size, so the method suits float32 and nothing coarser.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from anydet.ops.cpu.products import fast_products
from anydet.ops.cpu.scratch import product, scratch
from anydet.ops.cpu.winograd_matrices import kernel_matrix
from anydet.ops.cpu.winograd_tiles import Tiling, tiling_for


def _empty_maps(like: Tensor, channels: int) -> Tensor:
    shape = len(like), channels, *like.shape[2:]
    return torch.empty(shape, dtype=like.dtype, memory_format=torch.channels_last)


class _Convolution(torch.autograd.Function):
    """The convolution with its own backward pass, both in Winograd's domain."""

    @staticmethod
    def forward(
        context: Any, x: Tensor, weight: Tensor, bias: Tensor | None, tiling: Tiling
    ) -> Tensor:
        context.save_for_backward(x, weight)
        context.tiling, out = tiling, _empty_maps(x, len(weight))
        with fast_products(x):
            kernels = tiling.kernels(weight, kernel_matrix(tiling.side, x.dtype)).mT
            for band in tiling.bands(x):
                windows = tiling.transform(x, band, margin=True, name="windows")
                tiling.write(product(windows, kernels, "products"), bias, out, band)
        return out

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        """The input's gradient is a convolution with the flipped kernels.

        The weights' gradient is that convolution's too, so both use one transform of `gradient`.
        """
        x, weight = context.saved_tensors
        for_x, for_weight, for_bias, _ = context.needs_input_grad
        tiling = context.tiling
        flipping = kernel_matrix(tiling.side, x.dtype).flip(1)
        x_gradient = _empty_maps(x, x.shape[1]) if for_x else None
        with fast_products(x):
            kernels = tiling.kernels(weight, flipping)
            sums = scratch("sums", x, *kernels.shape).zero_() if for_weight else None
            for band in tiling.bands(x):
                windows = tiling.transform(gradient, band, margin=True, name="windows")
                if x_gradient is not None:
                    tiling.write(product(windows, kernels, "products"), None, x_gradient, band)
                if sums is not None:
                    tiles = tiling.transform(x, band, margin=False, name="products")
                    sums.baddbmm_(windows.mT, tiles)
        if sums is not None:
            sums = (flipping.T @ sums.flatten(1)).view(3, 3, *weight.shape[:2]).permute(2, 3, 0, 1)
        return x_gradient, sums, gradient.sum((0, 2, 3)) if for_bias else None, None


def winograd_conv(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Convolve `x` [N, C, h, w] on the CPU, with a stride and a padding of 1."""
    return _Convolution.apply(x, weight, bias, tiling_for(x, torch.is_grad_enabled()))
