"""Float32 matrix products by whichever of torch's two CPU libraries is faster here.

torch gives them to MKL, which leaves AVX-512 unused on AMD's processors. oneDNN uses it, and is
about twice as fast there. On other processors the two are alike. The choice follows from the
processor's name and not from a timing, so that a run rounds the same way each time.
"""

import platform
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from anydet.ops.devices import is_eager_cpu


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


def multiply_batches(first: Tensor, second: Tensor, out: Tensor) -> Tensor:
    """[n, a, b] times [n, b, c], into `out` [n, a, c]. It records no gradient."""
    if not goes_to_onednn(first):
        return torch.bmm(first, second, out=out)
    for left, right, place in zip(first, second, out, strict=True):
        place.copy_(_onednn_product(left, right))
    return out


def add_products(first: Tensor, second: Tensor, total: Tensor) -> None:
    """Add [n, a, b] times [n, b, c] to `total` [n, a, c]. It records no gradient."""
    if not goes_to_onednn(first):
        total.baddbmm_(first, second)
        return
    for left, right, place in zip(first, second, total, strict=True):
        place.add_(_onednn_product(left, right))


class _OneDnnLinear(torch.autograd.Function):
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


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`functional.linear` of `x` [N, C], on any device."""
    if goes_to_onednn(x):
        return _OneDnnLinear.apply(x, weight, bias)
    return functional.linear(x, weight, bias)
