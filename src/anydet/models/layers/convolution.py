"""A convolution that takes the route that is fastest on this CPU."""

import torch
from torch import Tensor, nn

from anydet.ops.cpu.products import goes_to_onednn
from anydet.ops.cpu.unfolded_gradient import conv_with_unfolded_gradient, weight_gradient_is_slow
from anydet.ops.cpu.winograd import winograd_conv
from anydet.ops.devices import is_eager_cpu

# Below these, transforming the maps or the kernels costs more than the products save.
_MIN_CHANNELS = 128
_MIN_CELLS = 1500


def _is_plain(conv: nn.Conv2d) -> bool:
    zero_padded = conv.padding_mode == "zeros" and not isinstance(conv.padding, str)
    return zero_padded and conv.dilation == (1, 1) and conv.groups == 1


def _smallest_for_winograd(conv: nn.Conv2d, x: Tensor, learns: bool) -> tuple[int, int]:
    """Channels and cells.

    Smaller layers gain where arithmetic is slow, and in training, where gradients share transforms.
    """
    instructions = torch.backends.cpu.get_cpu_capability()
    if instructions == "AVX2" and learns:  # wide kernels' transforms would raise the step's peak
        return _MIN_CHANNELS // 2, max(_MIN_CELLS // 5, 2 * conv.out_channels)
    if instructions == "AVX2":
        return _MIN_CHANNELS // 2, _MIN_CELLS // 5
    if learns and instructions == "AVX512" and not goes_to_onednn(x):
        return _MIN_CHANNELS // 2, _MIN_CELLS * 2 // 5
    return _MIN_CHANNELS, _MIN_CELLS


def _suits_winograd(conv: nn.Conv2d, x: Tensor, learns: bool) -> bool:
    min_channels, min_cells = _smallest_for_winograd(conv, x, learns)
    is_3x3 = conv.kernel_size == (3, 3) and conv.stride == conv.padding == (1, 1)
    wide = min(conv.in_channels, conv.out_channels) >= min_channels
    return is_3x3 and wide and x.numel() >= min_cells * conv.in_channels


class FastConv(nn.Conv2d):
    """Accelerators' own libraries make these choices themselves, and so do compilers."""

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        is_precise = input.dtype.itemsize >= 4 and not torch.is_autocast_enabled("cpu")
        if is_eager_cpu(input) and is_precise and _is_plain(self) and input.ndim == 4:
            learns = weight.requires_grad and torch.is_grad_enabled()
            if _suits_winograd(self, input, learns):
                return winograd_conv(input, weight, bias)
            is_product = self.kernel_size == self.stride == (1, 1)
            if learns and weight_gradient_is_slow() and not is_product:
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
