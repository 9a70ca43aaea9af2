"""A convolution that takes Winograd's route where that is the faster one."""

import torch
from torch import Tensor, nn

from anydet.ops.cpu.winograd import winograd_conv
from anydet.ops.devices import is_eager_cpu

# Below these, transforming the maps or the kernels costs more than the products save.
_MIN_CHANNELS = 128
_MIN_CELLS = 1500


def _is_wide_3x3(conv: nn.Conv2d) -> bool:
    plain = conv.stride == conv.padding == conv.dilation == (1, 1) and conv.groups == 1
    wide = min(conv.in_channels, conv.out_channels) >= _MIN_CHANNELS
    return plain and wide and conv.kernel_size == (3, 3) and conv.padding_mode == "zeros"


class FastConv(nn.Conv2d):
    """Accelerators' own libraries make this choice themselves, and so do compilers."""

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if (
            is_eager_cpu(input)
            and input.dtype.itemsize >= 4
            and not torch.is_autocast_enabled("cpu")
            and _is_wide_3x3(self)
            and input.numel() >= _MIN_CELLS * self.in_channels
        ):
            return winograd_conv(input, weight, bias)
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
    """Turn a model's wide 3 x 3 convolutions into `FastConv`, in place."""
    for module in model.modules():
        if type(module) is nn.Conv2d and _is_wide_3x3(module):
            module.__class__ = FastConv
