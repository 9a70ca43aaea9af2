"""Finding the work that a graph cannot hold, before a recording is tried.

A recording that breaks can leave a device's allocator and generator unusable.
"""

from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten

_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
_COPYING = (aten._to_copy, aten.copy_)


class NotCaptured(Exception):
    """Some work cannot be replayed as a graph. The message says why, as a clause."""


def _reads_values(operator: Any, arguments: Any) -> bool:
    if operator.overloadpacket in _INDEXING:  # a mask's entries have to be counted
        return any(index is not None and index.dtype == torch.bool for index in arguments[1])
    tags = torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape
    return any(tag in operator.tags for tag in tags) or operator.name() == "torchvision::nms"


class RefuseHostWork(TorchDispatchMode):
    """Raises `NotCaptured` at the first operator that needs the host in each step on `device`."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.namespace == "c10d":
            raise NotCaptured("it waits for the other ranks")
        if _reads_values(func, args):
            raise NotCaptured(f"it reads a tensor on the host, in {func.name()}")
        result = func(*args, **(kwargs or {}))
        places = {x.device.type for x in tree_leaves((args, result)) if isinstance(x, Tensor)}
        is_new = func is aten.lift_fresh.default and places == {self.device.type}
        if is_new or (func.overloadpacket in _COPYING and len(places) > 1):
            raise NotCaptured("it copies a tensor between the host and the device")
        if torch.Tag.nondeterministic_seeded in func.tags and self.device.type not in places:
            raise NotCaptured("it draws random numbers on the host")
        return result
