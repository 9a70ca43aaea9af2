"""A convolution that takes the route that is fastest on this CPU.

Accelerators' own libraries make these choices themselves, and so do compilers.
"""

import torch
from torch import Tensor, nn

from anydet.ops.cpu.products import goes_to_onednn
from anydet.ops.cpu.unfolded_gradient import conv_with_unfolded_gradient, weight_gradient_is_slow
from anydet.ops.cpu.winograd import winograd_conv
from anydet.ops.cpu.winograd_tiles import WIDE
from anydet.ops.layers import conv2d
from anydet.ops.precision import call_in_float32

# Below these, transforming the maps or the kernels costs more than the products save.
_MIN_CHANNELS = 128
_MIN_CELLS = 1500
_MIN_CELLS_IN_16_BITS = 4500


def _is_plain(conv: nn.Conv2d) -> bool:
    zero_padded = conv.padding_mode == "zeros" and not isinstance(conv.padding, str)
    return zero_padded and conv.dilation == (1, 1) and conv.groups == 1


def is_plain_3x3(conv: nn.Conv2d) -> bool:
    """Whether each cell's output reads the 3 x 3 cells around it, with zeros past the edge."""
    return _is_plain(conv) and conv.kernel_size == (3, 3) and conv.stride == conv.padding == (1, 1)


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
    wide = min(conv.in_channels, conv.out_channels) >= min_channels
    return is_plain_3x3(conv) and wide and x.numel() >= min_cells * conv.in_channels


def _beats_16_bits(conv: nn.Conv2d, x: Tensor) -> bool:
    """Without AMX, AVX-512 multiplies bf16 only twice as fast, and Winograd's method saves more."""
    is_large = conv.in_channels >= WIDE and x.numel() >= _MIN_CELLS_IN_16_BITS * conv.in_channels
    if not (is_large and is_plain_3x3(conv) and conv.out_channels >= WIDE and x.ndim == 4):
        return False
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return has_avx512 and not torch.cpu._is_amx_tile_supported()


def fastest_conv(x: Tensor, weight: Tensor, bias: Tensor | None, conv: nn.Conv2d) -> Tensor:
    """`conv2d` by Winograd's method, with an unfolded gradient, or as torch runs it."""
    is_mixed = torch.is_autocast_enabled("cpu")
    if is_mixed and _beats_16_bits(conv, x):
        return call_in_float32(winograd_conv, x, weight, bias).to(torch.get_autocast_dtype("cpu"))
    is_precise = x.dtype.itemsize >= 4 and not is_mixed
    if is_precise and _is_plain(conv) and x.ndim == 4:
        learns = weight.requires_grad and torch.is_grad_enabled()
        if _suits_winograd(conv, x, learns):
            return winograd_conv(x, weight, bias)
        is_product = conv.kernel_size == conv.stride == (1, 1)
        if learns and weight_gradient_is_slow() and not is_product:
            return conv_with_unfolded_gradient(x, weight, bias, conv)
    return conv2d.plain(x, weight, bias, conv)
