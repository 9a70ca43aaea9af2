"""A convolution whose weights' gradient is a matrix product over unfolded patches (im2col).

Without AVX-512, oneDNN's own kernel for that gradient runs at a third to two thirds of the speed of
a product, if the maps are channels-last.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional

from anydet.ops.cpu.scratch import scratch

_VALUES_AT_ONCE = 2**20


def weight_gradient_is_slow() -> bool:
    """Whether this processor has that kernel."""
    return torch.backends.cpu.get_cpu_capability() == "AVX2"


def _weight_gradient(x: Tensor, gradient: Tensor, conv: nn.Conv2d) -> Tensor:
    """From `x` [N, C, H, W] and the output's `gradient` [N, K, h, w] to [K, C, kh, kw]."""
    (height, width), (above, left) = conv.kernel_size, map(int, conv.padding)
    total = x.new_zeros(conv.out_channels, height * width * conv.in_channels)
    cells = max(1, _VALUES_AT_ONCE // total.shape[1])
    images, rows = max(1, cells // gradient[0, 0].numel()), max(1, cells // gradient.shape[3])
    parts = (maps.permute(0, 2, 3, 1).split(images) for maps in (x, gradient))
    for maps, slopes in zip(*parts, strict=True):
        padded = functional.pad(maps, (0, 0, left, left, above, above))
        patches = padded.unfold(1, height, conv.stride[0]).unfold(2, width, conv.stride[1])
        patches = patches.permute(0, 1, 2, 4, 5, 3)  # [n, h, w, kh, kw, C]
        for band, slope in zip(patches.split(rows, 1), slopes.split(rows, 1), strict=True):
            band = scratch("products", x, *band.shape).copy_(band)
            total.addmm_(slope.flatten(0, 2).T, band.view(-1, total.shape[1]))
    return total.view(len(total), height, width, -1).permute(0, 3, 1, 2)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, x: Tensor, weight: Tensor, bias: Tensor | None, conv: nn.Conv2d
    ) -> Tensor:
        context.save_for_backward(x, weight)
        context.conv = conv
        return functional.conv2d(x, weight, bias, conv.stride, conv.padding)

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), conv = context.saved_tensors, context.conv
        for_x, for_weight, for_bias, _ = context.needs_input_grad
        geometry = conv.stride, conv.padding, conv.dilation, False, (0, 0), 1
        x_gradient, _, _ = torch.ops.aten.convolution_backward(
            gradient, x, weight, None, *geometry, (for_x, False, False)
        )
        return (
            x_gradient,
            _weight_gradient(x, gradient, conv) if for_weight else None,
            gradient.sum((0, 2, 3)) if for_bias else None,
            None,
        )


def conv_with_unfolded_gradient(
    x: Tensor, weight: Tensor, bias: Tensor | None, conv: nn.Conv2d
) -> Tensor:
    """Convolve `x` [N, C, H, W] with the stride and padding of `conv`, which has one group."""
    return _Convolution.apply(x, weight, bias, conv)
