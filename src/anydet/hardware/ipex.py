"""Intel's archived extension for PyTorch, on request."""

import functools
import logging
from importlib import metadata
from typing import Any

import torch
from torch import Tensor, nn

from anydet.hardware.selection import Hardware
from anydet_runtime.errors import UserError


def _minor(version: str) -> list[str]:
    return version.split(".")[:2]


def why_ipex_missing() -> str | None:
    """Judge without importing it: beside another torch, the import ends the process."""
    torch_version = metadata.version("torch")
    try:
        version = metadata.version("intel-extension-for-pytorch")
    except metadata.PackageNotFoundError:
        found = f"IPEX is not installed beside torch {torch_version}"
    else:
        if _minor(version) == _minor(torch_version):
            return None
        found = f"IPEX {version} needs torch {'.'.join(_minor(version))}, not {torch_version}"
    return (
        f"{found}. IPEX is archived, and nothing needs it. To use it all the same, install the "
        "ipex extra in an environment of its own (torch 2.8, CPU), or see docs/hardware.md."
    )


def check_ipex(hardware: Hardware) -> None:
    """Refuse `ipex=true` where the extension cannot run."""
    if hardware.backend.name not in ("cpu", "xpu") or hardware.precision == "fp16":
        raise UserError("ipex=true needs accelerator=cpu or xpu, and precision=fp32 or bf16.")
    if cause := why_ipex_missing():
        raise UserError(f"ipex=true cannot be used: {cause}")


def _group_norm(
    x: Tensor, groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: bool
) -> Tensor:
    """In plain operations, because IPEX's `native_group_norm` refuses some gradients' layouts."""
    grouped = x.float().reshape(len(x), groups, -1)
    centred = grouped - grouped.mean(2, keepdim=True)
    normalised = (centred * (centred.square().mean(2, keepdim=True) + eps).rsqrt()).view(x.shape)
    if weight is not None:
        per_channel = (-1, *[1] * (x.ndim - 2))
        normalised = normalised * weight.view(per_channel) + bias.view(per_channel)
    return normalised.to(x.dtype)


def _layer_norm(
    x: Tensor, shape: list[int], weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: bool
) -> Tensor:
    return torch.native_layer_norm(x, shape, weight, bias, eps)[0]


@functools.cache
def _import_ipex() -> tuple[Any, torch.library.Library]:
    """Return the module, and a registration that must stay alive."""
    logging.getLogger("IPEX").disabled = True  # notices of its own deprecation
    import intel_extension_for_pytorch as ipex

    # It replaces these two on the CPU without an autograd kernel, so the layers before a group
    # norm would silently get no gradient.
    repairs = torch.library.Library("aten", "IMPL")
    repairs.impl("group_norm", _group_norm, "AutogradCPU")
    repairs.impl("layer_norm", _layer_norm, "AutogradCPU")
    return ipex, repairs


def optimize(hardware: Hardware, model: nn.Module, optimizer: Any = None) -> Any:
    """Change `model` in place, and return the optimiser to use, if it has one.

    In bf16 the model gets new parameters, beside float32 masters.
    """
    ipex, _ = _import_ipex()
    arguments: dict[str, Any] = {
        "dtype": torch.bfloat16 if hardware.precision == "bf16" else torch.float32,
        "weights_prepack": False,  # folded norms and the RPN read the weights in their own layout
        "split_master_weight_for_bf16": False,  # halves of weights would reach DDP and checkpoints
        "conv_bn_folding": False,  # these two trace `forward`, which is not what predicts
        "linear_bn_folding": False,
    }
    optimized = ipex.optimize(model, optimizer=optimizer, inplace=True, **arguments)
    return optimizer and optimized[1]
