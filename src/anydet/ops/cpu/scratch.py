"""Memory on the CPU that the next call reuses, where fresh blocks would fragment the heap."""

import math
import threading

import torch
from torch import Tensor

_PER_THREAD = threading.local()


def scratch(name: str, like: Tensor, *shape: int) -> Tensor:
    """Its values last until this thread asks for the same `name` again."""
    held, key, size = vars(_PER_THREAD), f"{name} {like.dtype}", math.prod(shape)
    if key not in held or len(held[key]) < size:
        with torch.inference_mode(False):
            held[key] = torch.empty(size, dtype=like.dtype)
    return held[key][:size].view(shape)


def product(first: Tensor, second: Tensor, name: str) -> Tensor:
    """[n, a, b] or [a, b], times [n, b, c], in the scratch memory of that name."""
    out = scratch(name, second, len(second), first.shape[-2], second.shape[2])
    return torch.bmm(first.expand(len(second), -1, -1), second, out=out)
