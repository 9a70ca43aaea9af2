"""CPUs."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import psutil
import torch
from lightning.pytorch.accelerators import Accelerator, CPUAccelerator
from lightning.pytorch.plugins import Precision
from torch.utils._python_dispatch import TorchDispatchMode

from anydet.hardware.backends.base import Backend
from anydet.hardware.host_memory import peak_resident_bytes
from anydet.hardware.machine import gibibytes, system_text
from anydet.hardware.precision import AutocastPrecision, PrecisionName

_aten = torch.ops.aten
_PRODUCTS = (_aten.convolution, _aten.convolution_backward, _aten.mm, _aten.addmm, _aten.bmm)


class WidenProducts(TorchDispatchMode):
    """Runs 16-bit products in float32 and rounds the result, as 16-bit hardware does.

    Without the instructions, torch's own 16-bit kernels are 20 to 50 times slower than float32.
    """

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.overloadpacket not in _PRODUCTS or args[0].dtype != self.dtype:
            return func(*args, **(kwargs or {}))
        wide = [value.float() if isinstance(value, torch.Tensor) else value for value in args]
        result = func(*wide, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            return result.to(self.dtype)
        return tuple(part if part is None else part.to(self.dtype) for part in result)


class EmulatedPrecision(AutocastPrecision):
    """16-bit results at close to float32's speed, on a CPU without 16-bit instructions."""

    def __init__(self, precision: Literal["bf16", "fp16"]) -> None:
        super().__init__(precision, "cpu")
        self.dtype = torch.bfloat16 if precision == "bf16" else torch.float16

    @contextmanager
    def forward_context(self) -> Iterator[None]:
        with super().forward_context(), WidenProducts(self.dtype):
            yield

    def backward(self, *args: Any, **kwargs: Any) -> None:
        with WidenProducts(self.dtype):
            super().backward(*args, **kwargs)


def _cpu_info(field: str) -> str:
    lines = system_text(Path("/proc/cpuinfo")).splitlines()
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(field)), "")


class Cpu(Backend):
    """The CPU. Several devices are several processes that share its cores."""

    name = device_type = "cpu"
    collectives = "gloo"
    pins_memory = False

    def why_missing(self) -> str | None:
        return None

    def details(self) -> dict[str, str]:
        memory = gibibytes(psutil.virtual_memory().total)
        return {"instructions": torch.backends.cpu.get_cpu_capability(), "memory": memory}

    def device_count(self) -> int:
        return 1

    def describe(self, index: int) -> str:
        model = _cpu_info("model name") or platform.processor() or platform.machine()
        return f"{model}, {(threads := torch.get_num_threads())} thread{'s' * (threads > 1)}"

    def runs_natively(self, precision: Literal["bf16", "fp16"], index: int) -> bool:
        # oneDNN's own answer is true on every AVX-512 CPU, including those that only emulate.
        if precision == "fp16":
            return "avx512_fp16" in _cpu_info("flags").split()
        return torch.cpu._is_avx512_bf16_supported() or "bf16" in _cpu_info("Features").split()

    def accelerator(self) -> Accelerator:
        return CPUAccelerator()

    def memory(self, index: int) -> dict[str, int]:
        return {"peak": peak_resident_bytes()}

    def reset_peak_memory(self, index: int) -> None:
        """A process keeps what it has freed, so its peak includes the warm-up."""

    def device(self, index: int) -> torch.device:
        return torch.device("cpu")

    def precision_plugin(self, precision: PrecisionName, index: int) -> Precision:
        if precision != "fp32" and not self.runs_natively(precision, index):
            return EmulatedPrecision(precision)
        return super().precision_plugin(precision, index)
