"""A kernel is used on a device only once it has given the plain function's result there."""

import logging
from collections.abc import Callable
from functools import cache, wraps
from importlib.util import find_spec

import torch

from anydet.ops.precision import without_autocast
from anydet_runtime.errors import first_line

log = logging.getLogger(__name__)

Question = Callable[[torch.device], bool]

GPU_TYPES = {"cuda", "xpu"}  # ROCm's devices are `cuda` too


@cache
def _has_triton() -> bool:
    if find_spec("triton"):
        return True
    log.warning(
        "This build of torch has no Triton, so NMS, matching and RoIAlign use torch's operators, "
        "which are slower."
    )
    return False


@cache
def _passes(name: str, agrees: Question, device: torch.device) -> bool:
    try:
        with torch.inference_mode(False), torch.enable_grad(), without_autocast(device):
            if agrees(device):
                return True
        cause = "differs from the plain function"
    except Exception as error:  # each vendor's compiler and driver has errors of its own
        cause = f"failed ({first_line(error)})"
    log.warning(f"The {name} kernel {cause} on {device}, so the slower plain one is used.")
    return False


def kernel_check(name: str) -> Callable[[Question], Question]:
    """Turn a comparison of a kernel with its plain function into "may this device use it?".

    The comparison runs once for each device. The meta device has no values, and stands for a GPU.
    """

    def decorate(agrees: Question) -> Question:
        @wraps(agrees)
        def has_kernel(device: torch.device) -> bool:
            if device.type not in GPU_TYPES:
                return device.type == "meta"
            return _has_triton() and _passes(name, agrees, device)

        return torch.compiler.assume_constant_result(has_kernel)

    return decorate


def trial_boxes(*shape: int) -> torch.Tensor:
    """[*shape, 4] crowded boxes. Their corners are whole numbers, so many overlaps tie."""
    random = torch.Generator().manual_seed(shape[-1])
    corners = torch.randint(24, (*shape, 2), generator=random)
    sides = torch.randint(16, 40, (*shape, 2), generator=random)
    return torch.cat((corners, corners + sides), -1).float()
