"""NVIDIA GPUs."""

from typing import Literal

import torch
from lightning.pytorch.accelerators import Accelerator, CUDAAccelerator

from anydet.hardware.backend import Backend


class Cuda(Backend):
    name = device_type = "cuda"
    collectives = "nccl"

    def why_missing(self) -> str | None:
        if torch.version.hip:
            return f"torch {torch.__version__} is a ROCm build. For AMD GPUs use accelerator=rocm."
        if not torch.version.cuda:
            return (
                f"torch {torch.__version__} was built without CUDA. Install a build with it:\n"
                "  pip install --force-reinstall torch torchvision"
            )
        if not torch.cuda.is_available():
            return (
                f"torch {torch.__version__} (CUDA {torch.version.cuda}) sees no NVIDIA GPU. "
                "Install NVIDIA's driver, and check nvidia-smi and CUDA_VISIBLE_DEVICES."
            )
        return None

    def device_count(self) -> int:
        return torch.cuda.device_count()

    def describe(self, index: int) -> str:
        properties = torch.cuda.get_device_properties(index)
        return f"{properties.name}, {properties.total_memory / 2**30:.0f} GiB"

    def runs_natively(self, precision: Literal["bf16", "fp16"], index: int) -> bool:
        return torch.cuda.get_device_properties(index).major >= (8 if precision == "bf16" else 7)

    def accelerator(self) -> Accelerator:
        return CUDAAccelerator()
