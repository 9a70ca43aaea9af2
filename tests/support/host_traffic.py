"""Counting what would make a device wait for its host, recompile, or fail for lack of float64."""

from collections import Counter
from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class _Operators(TorchDispatchMode):
    def __init__(self, counts):
        super().__init__()
        self.counts = counts

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        name = str(func)
        if name.startswith(("aten.index.", "aten.index_put", "aten._index_put")):
            dynamic = any(index is not None and index.dtype == torch.bool for index in args[1])
        else:
            dynamic = torch.Tag.dynamic_output_shape in func.tags or "torchvision" in name
        tensors = [x for x in tree_leaves((args, kwargs, result)) if isinstance(x, torch.Tensor)]
        if dynamic:
            self.counts[f"data-dependent shape: {name}"] += 1
        if torch.Tag.data_dependent_output in func.tags:
            self.counts[f"host read: {name}"] += 1
        if any(tensor.dtype == torch.float64 for tensor in tensors):
            self.counts[f"float64: {name}"] += 1
        return result


class _Methods(TorchFunctionMode):
    """On the CPU, these read a tensor without an operator."""

    def __init__(self, counts):
        super().__init__()
        self.counts = counts

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func in (torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.cpu):
            self.counts[f"host read: {func.__name__}"] += 1
        return func(*args, **(kwargs or {}))


@contextmanager
def host_traffic():
    counts = Counter()
    with _Methods(counts), _Operators(counts):
        yield counts
