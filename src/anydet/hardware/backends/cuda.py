"""NVIDIA GPUs."""

from pathlib import Path
from typing import Literal

import torch
from lightning.pytorch.accelerators import Accelerator, CUDAAccelerator

from anydet.hardware.backends.base import Backend, Flag
from anydet.hardware.machine import gibibytes, has_gpu_from, system_text, torch_build


def tf32_flags(allowed: bool) -> list[Flag]:
    """torch's switches for rounding float32 products to TF32."""
    libraries = torch.backends.cudnn, torch.backends.cuda.matmul
    return [(library, "allow_tf32", allowed) for library in libraries]


class Cuda(Backend):
    """NVIDIA's GPUs."""

    name = device_type = "cuda"
    collectives = "nccl"

    def why_missing(self) -> str | None:
        if torch.version.hip:
            return f"{torch_build()}. For AMD GPUs use accelerator=rocm."
        if not torch.version.cuda:
            return f"{torch_build()}. Install a CUDA build, as pytorch.org describes."
        if not torch.cuda.is_available():
            return (
                f"{torch_build()}, and sees no NVIDIA GPU. Install NVIDIA's driver, and check "
                "nvidia-smi and CUDA_VISIBLE_DEVICES."
            )
        return None

    def is_fitted(self) -> bool:
        return has_gpu_from("0x10de")

    def details(self) -> dict[str, str]:
        driver = system_text(Path("/sys/module/nvidia/version")) or "unknown"
        return {"driver": driver, "cuDNN": str(torch.backends.cudnn.version())}

    def device_count(self) -> int:
        return torch.cuda.device_count()

    def describe(self, index: int) -> str:
        properties = torch.cuda.get_device_properties(index)
        return f"{properties.name}, {gibibytes(properties.total_memory)}"

    def runs_natively(self, precision: Literal["bf16", "fp16"], index: int) -> bool:
        return torch.cuda.get_device_properties(index).major >= (8 if precision == "bf16" else 7)

    def kernel_flags(self, tf32: bool) -> list[Flag]:
        # cuDNN's search takes seconds for each canvas. `trainer.benchmark=true` turns it on later.
        return [*tf32_flags(tf32), (torch.backends.cudnn, "benchmark", False)]

    def accelerator(self) -> Accelerator:
        return CUDAAccelerator()
