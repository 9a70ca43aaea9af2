"""A convolution that takes the route that is fastest on this CPU."""

import torch
from torch import Tensor, nn

from anydet.ops.cpu.unfolded_gradient import conv_with_unfolded_gradient, weight_gradient_is_slow
from anydet.ops.cpu.winograd import winograd_conv
from anydet.ops.devices import is_eager_cpu

# Below these, transforming the maps or the kernels costs more than the products save.
_MIN_CHANNELS = 128
_MIN_CELLS = 1500


def _is_plain(conv: nn.Conv2d) -> bool:
    zero_padded = conv.padding_mode == "zeros" and not isinstance(conv.padding, str)
    return zero_padded and conv.dilation == (1, 1) and conv.groups == 1


def _suits_winograd(conv: nn.Conv2d, x: Tensor, min_channels: int) -> bool:
    is_3x3 = conv.kernel_size == (3, 3) and conv.stride == conv.padding == (1, 1)
    wide = min(conv.in_channels, conv.out_channels) >= min_channels
    return is_3x3 and wide and x.numel() >= _MIN_CELLS * conv.in_channels


class FastConv(nn.Conv2d):
    """Accelerators' own libraries make these choices themselves, and so do compilers."""

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        is_precise = input.dtype.itemsize >= 4 and not torch.is_autocast_enabled("cpu")
        if is_eager_cpu(input) and is_precise and _is_plain(self) and input.ndim == 4:
            learns = weight.requires_grad and torch.is_grad_enabled()
            slow_gradient = learns and weight_gradient_is_slow()
            if _suits_winograd(self, input, _MIN_CHANNELS // 2 if slow_gradient else _MIN_CHANNELS):
                return winograd_conv(input, weight, bias)
            is_product = self.kernel_size == self.stride == (1, 1)
            if slow_gradient and not is_product:
                return conv_with_unfolded_gradient(input, weight, bias, self)
        return super()._conv_forward(input, weight, bias)

    def bake(self) -> None:
        """Become a plain convolution, for a model that trains no more."""
        self.__class__ = nn.Conv2d  # type: ignore[assignment]


def bake_convs(model: nn.Module) -> None:
    """Winograd's rounding depends on a cell's place, so it would break ties that runtimes keep."""
    for module in model.modules():
        if isinstance(module, FastConv):
            module.bake()


def use_fast_convs(model: nn.Module) -> None:
    """Turn a model's plain convolutions into `FastConv`, in place."""
    for module in model.modules():
        if type(module) is nn.Conv2d and _is_plain(module):
            module.__class__ = FastConv
