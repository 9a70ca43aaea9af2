"""Keeping maps that are one cell wide away from a faulty kernel.

On a CPU with native bf16, torch 2.14 gives a wrong weight gradient, at times not finite, for a
strided convolution of a channels-last map that is one cell wide. RetinaNet's coarsest levels meet
that on small images, and so does a backbone.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from anydet.ops.dispatch import is_eager_cpu


def _is_at_risk(conv: nn.Conv2d) -> bool:
    """Strided, and padded with zeros so that one and two cells give the same output."""
    reach = conv.dilation[1] * (conv.kernel_size[1] - 1)
    centred = reach > 0 and conv.padding_mode == "zeros" and conv.padding[1] == reach / 2
    return conv.stride[1] > 1 and centred


def _widen(conv: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...] | None:
    """Add a column of zeros, which the convolution's own padding would have put there."""
    x = inputs[0]
    if is_eager_cpu(x) and x.shape[-1] == 1 and torch.is_autocast_enabled("cpu"):
        return functional.pad(x, (0, 1)), *inputs[1:]
    return None


def widen_narrow_maps(model: nn.Module) -> None:
    """Hook each convolution of a model that could meet that kernel."""
    for module in model.modules():
        if isinstance(module, nn.Conv2d) and _is_at_risk(module):
            module.register_forward_pre_hook(_widen)
