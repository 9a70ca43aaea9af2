"""AMD GPUs. ROCm builds of torch call their devices `cuda`, and RCCL `nccl`."""

import os
import sys
from pathlib import Path
from typing import Literal

import torch

from anydet.hardware.backends.base import Flag
from anydet.hardware.backends.cuda import Cuda, tf32_flags
from anydet.hardware.machine import (
    gibibytes,
    has_gpu_from,
    install_command,
    system_text,
    torch_build,
    torch_requirements,
)
from anydet_runtime.errors import first_line

_VISIBILITY = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
_CDNA = ("gfx908", "gfx90a", "gfx94", "gfx95")  # Instinct cards
_NATIVE_BF16 = (*_CDNA, "gfx11", "gfx12")
_FIND_MODE = "MIOPEN_FIND_MODE"
_CHANNELS_LAST = ("PYTORCH_MIOPEN_SUGGEST_NHWC", "PYTORCH_MIOPEN_SUGGEST_NHWC_BATCHNORM")
_WINDOWS_INSTALL = (  # pytorch.org has no ROCm wheels for Windows
    f"\n  pip install --force-reinstall {torch_requirements('[device-all]')} "
    "--index-url https://stable.repo.amd.com/rocm/whl-next/"
)


def _visibility() -> str:
    return ", ".join(f"{name}={os.environ[name]}" for name in _VISIBILITY if name in os.environ)


class Rocm(Cuda):
    """AMD's GPUs."""

    name = "rocm"

    def why_missing(self) -> str | None:
        if not torch.version.hip:
            command = _WINDOWS_INSTALL if sys.platform == "win32" else install_command("rocm7.2")
            return f"{torch_build()}. Install a ROCm build:{command}"
        try:
            if torch.cuda.device_count() and torch.cuda.is_available():
                return None
        except RuntimeError as error:  # a HIP list that is longer than the ROCR list
            return f"{first_line(error)} ({_visibility()}). Correct these variables."
        hidden = f" Check {_visibility()}." if _visibility() else ""
        cure = "Install the amdgpu driver, and join the render and video groups to reach /dev/kfd."
        if sys.platform == "win32":
            cure = "Install AMD's Adrenalin driver."
        return f"{torch_build()}, and sees no AMD GPU.{hidden} {cure}"

    def is_fitted(self) -> bool:
        return has_gpu_from("0x1002")

    def details(self) -> dict[str, str]:
        driver = system_text(Path("/sys/module/amdgpu/version")) or "the kernel's own"
        settings = {name: os.environ.get(name, "unset") for name in (_FIND_MODE, *_CHANNELS_LAST)}
        return {"driver": driver, "visibility": _visibility() or "all devices", **settings}

    def prepare(self) -> list[str]:
        os.environ.setdefault(_FIND_MODE, "FAST")  # a heuristic; the default times each new shape
        # MIOpen's channels-last kernels are the faster ones on CDNA, and far slower on Radeon.
        if all(self._architecture(n).startswith(_CDNA) for n in range(self.device_count())):
            for name in _CHANNELS_LAST:
                os.environ.setdefault(name, "1")
        return [
            "MIOpen prepares kernels for each new image shape, so the first steps can take "
            "minutes. It caches them for later runs; data.canvas=[H,W] leaves one shape."
        ]

    def _architecture(self, index: int) -> str:
        return torch.cuda.get_device_properties(index).gcnArchName.partition(":")[0]

    def describe(self, index: int) -> str:
        properties = torch.cuda.get_device_properties(index)
        memory = gibibytes(properties.total_memory)
        return f"{properties.name}, {self._architecture(index)}, {memory}"

    def runs_natively(self, precision: Literal["bf16", "fp16"], index: int) -> bool:
        # torch.cuda.is_bf16_supported() is always true on ROCm.
        return precision == "fp16" or self._architecture(index).startswith(_NATIVE_BF16)

    def kernel_flags(self, tf32: bool) -> list[Flag]:
        return tf32_flags(tf32)
