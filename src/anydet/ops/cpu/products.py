"""Float32 matrix products by whichever of torch's two CPU libraries is faster here.

torch gives them to MKL, which leaves AVX-512 unused on AMD's processors. oneDNN uses it, and is
about twice as fast there. On other processors the two are alike. The choice follows from the
processor's name and not from a timing, so that a run rounds the same way each time.
"""

import platform
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from anydet.ops.dispatch import is_eager_cpu

_SETTING_LOCK = threading.RLock()


@cache
def _mkl_is_slow() -> bool:
    description = platform.processor()  # which names the maker on Windows
    with suppress(OSError):
        description += Path("/proc/cpuinfo").read_text(encoding="utf-8", errors="replace")
    wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return wide and "AuthenticAMD" in description and torch.backends.mkldnn.is_available()


def goes_to_onednn(x: Tensor) -> bool:
    """Whether products with `x` are faster by oneDNN than by torch's own operators."""
    is_float32 = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return is_eager_cpu(x) and is_float32 and x.numel() > 0 and _mkl_is_slow()


def _onednn_product(first: Tensor, second: Tensor, bias: Tensor | None = None) -> Tensor:
    """[a, b] times [b, c].

    If `second` has gaps between its rows, oneDNN takes a kernel that is a thousand times slower.
    """
    if not second.T.is_contiguous():
        second = second.contiguous()
    return torch.ops.mkldnn._linear_pointwise(first, second.T, bias, "none", [], "")


@contextmanager
def _allowing_bf16() -> Iterator[None]:
    """The setting is the whole process's, so the lock keeps another thread from restoring ours."""
    setting = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    with _SETTING_LOCK:
        before, setting.fp32_precision = setting.fp32_precision, "bf16"
        try:
            yield
        finally:
            setting.fp32_precision = before


@cache
def _allowing_bf16_loses_nothing() -> bool:
    if not hasattr(torch.backends.mkldnn, "matmul"):  # before torch 2.9
        return False
    values = torch.full((2, 64, 64), 1 + 2**-20, dtype=torch.float32)  # 1 in any shorter type
    with _allowing_bf16():
        return torch.equal(values @ torch.eye(64, dtype=torch.float32).repeat(2, 1, 1), values)


def fast_products(x: Tensor) -> AbstractContextManager[None]:
    """A context in which `torch.bmm` and its kin take the faster library for tensors like `x`.

    oneDNN's own operator has no batches and no `out`. torch gives it such products only if it may
    round them to bf16, and it does round them only with Intel's AMX. One product checks that.
    """
    if goes_to_onednn(x) and _allowing_bf16_loses_nothing():
        return _allowing_bf16()
    return nullcontext()


class OneDnnLinear(torch.autograd.Function):
    """oneDNN's operator has no backward pass of its own."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x, weight)
        return _onednn_product(x, weight.T, bias)

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = context.saved_tensors
        for_x, for_weight, for_bias = context.needs_input_grad
        return (
            _onednn_product(gradient, weight) if for_x else None,
            _onednn_product(gradient.T, x) if for_weight else None,
            gradient.sum(0) if for_bias else None,
        )
