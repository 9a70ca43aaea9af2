"""What kind of device a tensor is on, for the operators whose fastest route depends on it.

A CPU is fastest on pieces that its cache holds, and reads a value for free. A GPU pays for each
launch and each wait, so it wants few, large operators. A compiler wants the plainest graph.
"""

import torch
from torch import Tensor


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


def parts_for_cpu(size: int, *tensors: Tensor, dim: int = 0) -> list[tuple[Tensor, ...]]:
    """`split_alike` on a CPU, and the whole tensors on any other device."""
    return split_alike(size, *tensors, dim=dim) if is_eager_cpu(tensors[0]) else [tensors]
