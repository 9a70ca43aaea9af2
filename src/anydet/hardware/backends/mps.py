"""Apple silicon's GPU, through Metal Performance Shaders. It has no float64."""

import platform
from typing import Literal

import torch
from lightning.pytorch.accelerators import Accelerator, MPSAccelerator

from anydet.hardware.backends.base import Backend
from anydet.hardware.machine import gibibytes, torch_build, torch_requirements

_OLDEST_TORCH = "2.10"  # the first with a backward pass for `embedding_bag`, which RoIAlign uses


class Mps(Backend):
    """Apple silicon's one GPU."""

    name = device_type = "mps"
    collectives = "none"
    pins_memory = False  # the GPU shares the host's memory

    def why_missing(self) -> str | None:
        if not torch.backends.mps.is_built():
            return f"{torch_build()}. It needs a Mac with Apple silicon, and an arm64 Python."
        if not (torch.backends.mps.is_available() and torch.backends.mps.is_macos_or_newer(14, 0)):
            return f"torch {torch.__version__} finds no Apple GPU. It needs macOS 14 or later."
        if torch.__version__ < _OLDEST_TORCH:
            return (
                f"torch {torch.__version__} lacks some of the kernels. Install {_OLDEST_TORCH} or "
                f"later:\n  pip install --upgrade {torch_requirements()}"
            )
        return None

    def is_fitted(self) -> bool:
        return (platform.system(), platform.machine()) == ("Darwin", "arm64")

    def details(self) -> dict[str, str]:
        return {"macOS": platform.mac_ver()[0]}

    def device_count(self) -> int:
        return 1

    def describe(self, index: int) -> str:
        return f"{torch.backends.mps.get_name()}, {gibibytes(torch.mps.recommended_max_memory())}"

    def runs_natively(self, precision: Literal["bf16", "fp16"], index: int) -> bool:
        return precision == "fp16" or "M1" not in torch.backends.mps.get_name().split()

    def why_not_grid_sample(self) -> str | None:
        if torch.__version__ < "2.13":
            return "grid_sample has no backward pass there before torch 2.13. Upgrade torch."
        return None

    def why_not_many(self) -> str | None:
        return "a Mac has one GPU. For several processes, use accelerator=cpu."

    def accelerator(self) -> Accelerator:
        return MPSAccelerator()

    def memory(self, index: int) -> dict[str, int]:
        """torch keeps no peak here. The driver's total, which includes the cache, is nearest."""
        reserved = torch.mps.driver_allocated_memory()
        used = torch.mps.current_allocated_memory()
        return {"used": used, "reserved": reserved, "peak": reserved}

    def reset_peak_memory(self, index: int) -> None:
        torch.mps.empty_cache()

    def synchronize(self, index: int) -> None:
        torch.mps.synchronize()
