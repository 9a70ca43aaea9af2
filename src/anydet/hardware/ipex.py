"""Intel's archived extension for PyTorch, on request."""

import contextlib
import io
from importlib import metadata
from typing import Any

import torch
from torch import nn

from anydet.errors import UserError
from anydet.hardware.selection import Hardware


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
    if hardware.backend.name not in ("cpu", "xpu") or hardware.precision == "fp16":
        raise UserError("ipex=true needs accelerator=cpu or xpu, and precision=fp32 or bf16.")
    if cause := why_ipex_missing():
        raise UserError(f"ipex=true cannot be used: {cause}")


def optimize(
    hardware: Hardware, model: nn.Module, optimizer: torch.optim.Optimizer
) -> torch.optim.Optimizer:
    """Change `model` in place. In bf16 it gets new parameters, beside float32 masters."""
    with contextlib.redirect_stdout(io.StringIO()):
        import intel_extension_for_pytorch as ipex

    arguments: dict[str, Any] = {
        "dtype": torch.bfloat16 if hardware.precision == "bf16" else torch.float32,
        "weights_prepack": False,  # folded norms and the RPN read the weights in their own layout
        "split_master_weight_for_bf16": False,  # halves of weights would reach DDP and checkpoints
    }
    return ipex.optimize(model, optimizer=optimizer, inplace=True, **arguments)[1]
