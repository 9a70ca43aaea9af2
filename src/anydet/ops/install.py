"""One pass that gives a model's ordinary torch layers their kernels, whoever wrote them."""

import torch
from torch import nn

from anydet.ops.cpu.narrow_maps import widen_narrow_maps
from anydet.ops.layers import FastConv, FastLinear
from anydet.ops.triton.kernels import has_matching_kernel, has_nms_kernel


def install_kernels(model: nn.Module, plain_linears: tuple[str, ...] = ()) -> None:
    """Change `model` in place, and move it to channels-last. Its tensors keep their names.

    The linear layers in the modules named `plain_linears` stay as they are.
    """
    spared = {layer for name in plain_linears for layer in model.get_submodule(name).modules()}
    for module in model.modules():
        if type(module) is nn.Conv2d:
            module.__class__ = FastConv
        elif type(module) is nn.Linear and module not in spared:
            module.__class__ = FastLinear
    widen_narrow_maps(model)
    model.to(memory_format=torch.channels_last)


def bake_convs(model: nn.Module) -> None:
    """Winograd's rounding depends on a cell's place, so it would break ties that runtimes keep."""
    for module in model.modules():
        if isinstance(module, FastConv):
            module.bake()


def has_static_heads(model: nn.Module) -> bool:
    """Whether matching and NMS are single operators of static shapes where `model` is."""
    device = next(model.parameters()).device
    return has_matching_kernel(device) and has_nms_kernel(device)
