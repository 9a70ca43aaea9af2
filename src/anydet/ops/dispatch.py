"""Choosing a function's kernel for the device of its first tensor.

A CPU is fastest on pieces that its cache holds, and reads a value for free. A GPU pays for each
launch and each wait, so it wants few, large operators. A compiler wants the plainest graph.
"""

from collections.abc import Callable
from functools import update_wrapper
from typing import Any, Generic, Literal, ParamSpec, TypeVar

import torch
from torch import Tensor

P = ParamSpec("P")
R = TypeVar("R")
Target = Literal["export", "triton", "cpu", "xla", "mps"]


@torch.compiler.assume_constant_result
def _is_exporting() -> bool:
    """Asked outside the trace, where torch 2.8 and 2.9 take `torch.compile` for an export too."""
    return torch.compiler.is_exporting()


class Op(Generic[P, R]):
    """Decorates a plain function, which runs on any device, so that kernels can stand in for it.

    A kernel takes the same arguments and gives the same result. It calls `plain` with the inputs
    that it does not suit.
    """

    def __init__(self, plain: Callable[P, R]) -> None:
        update_wrapper(self, plain)
        self.plain = plain
        self.kernels: dict[str, Callable[P, R]] = {}
        self._suits_triton: Callable[[torch.device], bool] | None = None

    def kernel(
        self, target: Target, check: Callable[[torch.device], bool] | None = None
    ) -> Callable[[Callable[P, R]], Callable[P, R]]:
        """A decorator that adds a kernel. Triton's runs on the devices that pass its `check`."""

        def add(kernel: Callable[P, R]) -> Callable[P, R]:
            self.kernels[target] = kernel
            self._suits_triton = check or self._suits_triton
            return kernel

        return add

    def _target(self, tensor: Tensor) -> str:
        if _is_exporting():
            return "export"
        if self._suits_triton is not None and self._suits_triton(tensor.device):
            return "triton"
        return "plain" if torch.compiler.is_compiling() else tensor.device.type

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        first: Any = args[0]
        target = self._target(first if isinstance(first, Tensor) else first[0])
        return self.kernels.get(target, self.plain)(*args, **kwargs)


def is_traced(tensor: Tensor) -> bool:
    """Whether operators on `tensor` go into a graph: torch.compile's, an export's or XLA's."""
    return torch.compiler.is_compiling() or tensor.device.type == "xla"


def is_eager_cpu(tensor: Tensor) -> bool:
    """Whether a tensor is on a CPU and is not being traced, so that reading it is free."""
    return tensor.device.type == "cpu" and not is_traced(tensor)


def split_alike(size: int, *tensors: Tensor, dim: int = 0) -> list[tuple[Tensor, ...]]:
    """Split each of `tensors` into parts of `size`, and pair the parts. A graph gets them whole."""
    if is_traced(tensors[0]):
        return [tensors]
    return list(zip(*(tensor.split(size, dim) for tensor in tensors), strict=True))
