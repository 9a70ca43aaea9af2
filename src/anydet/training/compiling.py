"""`compile=true`: training steps through `torch.compile`."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import nn

from anydet.errors import UserError, first_line
from anydet.hardware.selection import Hardware
from anydet.models.base import Model


def _check_compiler(device: torch.device) -> None:
    """Meet a missing C++ compiler or Triton now, and not inside the first step."""
    try:
        torch.compile(lambda x: x + 1)(torch.ones(2, device=device))
    except Exception as error:  # each of torch's back ends has errors of its own
        needed = "a C++ compiler" if device.type == "cpu" else "Triton and a C compiler"
        raise UserError(
            f"torch.compile does not work here: {first_line(error)}.\n"
            f"On this device it needs {needed}. Install that, or set compile=false."
        ) from error


def captures_graphs(model: Model, device: torch.device) -> bool:
    """Whether a step can be recorded as CUDA or HIP graphs, whose replay is one launch."""
    return device.type == "cuda" and model.fixed_shapes and not model.needs_host


def compile_model(model: Model, hardware: Hardware) -> None:
    """Compile in place, at the first call. The state dict keeps its names, and copies are eager."""
    _check_compiler(hardware.device)
    parts: list[nn.Module] = [model] if model.fixed_shapes else model.compiled_parts()
    mode = "reduce-overhead" if captures_graphs(model, hardware.device) else None
    for part in parts:
        part.compile(mode=mode)


def uncompiled(compiled: bool) -> AbstractContextManager[object]:
    """A context for predicting, which then needs no warm-up and gives what a checkpoint gives."""
    return torch.compiler.set_stance("force_eager") if compiled else nullcontext()
