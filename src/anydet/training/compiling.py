"""`compile=true`: training steps through `torch.compile`."""

from contextlib import AbstractContextManager, nullcontext

import torch

from anydet.hardware.selection import Hardware
from anydet.models.base import Model
from anydet_runtime.errors import UserError, first_line

_MOST_CANVASES = 64  # that are compiled; torch's own limit is 8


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


def compile_model(model: Model, hardware: Hardware, static: bool) -> None:
    """Compile in place, at the first call. The state dict keeps its names, and copies are eager.

    With `static`, each canvas is compiled for itself. Inductor's gradient of a convolution fixes
    the sizes anyway, and symbolic ones take three times as long to compile.
    """
    if cause := hardware.backend.why_not_compiled(hardware.index):
        raise UserError(f"compile=true cannot be used: {cause}")
    _check_compiler(hardware.device)
    if static:
        torch._dynamo.config.recompile_limit = _MOST_CANVASES
    for part in model.compiled_parts():
        part.compile(dynamic=False if static else None)


def uncompiled(compiled: bool) -> AbstractContextManager[object]:
    """A context for predicting, which then needs no warm-up and gives what a checkpoint gives."""
    return torch.compiler.set_stance("force_eager") if compiled else nullcontext()
