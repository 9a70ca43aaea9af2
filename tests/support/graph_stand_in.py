"""A stand-in for `torch.cuda`'s graphs, on the CPU. Like those of `torch/cuda/graphs.py`:

- a capture does no work: what it would change stays as it was, and its results hold rubbish;
- it refuses to read a value, and to run a collective;
- a replay runs the recorded operators on the same memory, with the numbers that they had then, and
  no Python of the caller's. It counts no change in a tensor's version;
- it keeps no tensor alive that it did not make.
"""

import weakref
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from anydet.hardware.backends.cpu import Cpu
from anydet.hardware.graphs import Graphs

_READS = torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


class _Address:
    def __init__(self, tensor):
        self.storage, self.dtype = weakref.ref(tensor.untyped_storage()), tensor.dtype
        self.layout = tensor.storage_offset(), tensor.shape, tensor.stride()

    def tensor(self):
        assert self.storage() is not None, "the graph reads memory that has been freed"
        return torch.empty(0, dtype=self.dtype).set_(self.storage(), *self.layout)


class Graph(TorchDispatchMode):
    """`torch.cuda.CUDAGraph`. The class counts what all its graphs do."""

    captures = replays = 0
    skipped = None  # an operator that a faulty driver leaves out of its replays

    def capture_begin(self, pool=None):
        self.calls, self.pool, self.before = [], pool, {}
        self.__enter__()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        reads = any(tag in func.tags for tag in _READS) and func is not torch.ops.aten.index.Tensor
        if reads or func.namespace in ("c10d", "torchvision"):
            raise RuntimeError(f"operation not permitted when stream is capturing: {func}")
        if func.namespace == "profiler" or torch.Tag.inplace_view in func.tags:
            return func(*args, **kwargs)
        named = dict(zip((each.name for each in func._schema.arguments), args)) | kwargs  # noqa: B905
        for argument in func._schema.arguments:
            writes = argument.alias_info and argument.alias_info.is_write
            if writes or argument.name.startswith("running_"):  # batch norms do not declare those
                for storage in (x.untyped_storage() for x in _tensors(named.get(argument.name))):
                    if storage not in self.pool and storage not in self.before:
                        self.before[storage] = storage.clone()
        inputs = tree_map_only(torch.Tensor, _Address, (args, kwargs))
        with torch.random.fork_rng(devices=[]):
            result = func(*args, **kwargs)
        known = {x.untyped_storage() for x in _tensors((args, kwargs))}
        made = [None if x.untyped_storage() in known else x for x in _tensors(result)]
        if func.is_view and all(x is None for x in made):
            return result
        self.pool.update(x.untyped_storage() for x in made if x is not None)
        self.calls.append((func, inputs, [x if x is None else _Address(x) for x in made]))
        return result

    def capture_end(self):
        self.__exit__(None, None, None)
        Graph.captures += 1
        for storage, values in self.before.items():
            storage.copy_(values)
        self.before = None

    def replay(self):
        Graph.replays += 1
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            for func, inputs, places in self.calls:
                args, kwargs = tree_map_only(_Address, _Address.tensor, inputs)
                if str(func) == Graph.skipped:
                    continue
                for place, result in zip(places, _tensors(func(*args, **kwargs)), strict=True):
                    if place:
                        place.tensor().copy_(result)


class Runtime:
    """As much of `torch.cuda` as graphs need."""

    total_memory = 2**34

    def Stream(self, device):
        return SimpleNamespace(wait_stream=lambda other: None)

    current_stream = Stream

    def stream(self, stream):
        return nullcontext()

    def get_device_properties(self, device):
        return self

    def max_memory_allocated(self, device):
        return 2**30

    memory_reserved = max_memory_allocated

    def graph_pool_handle(self):
        return set()

    def synchronize(self, device):
        pass


class _Graphs(Graphs):
    @contextmanager
    def recording(self, beside):
        """The pool gets its NaN at the end, as each piece needs the values of the one before."""
        with super().recording(beside) as recording:
            yield recording
        for storage in recording.pool:
            storage.fill_(255)


def stand_in_graphs(*unused):
    return _Graphs(torch.device("cpu"), Runtime(), Graph)


def give_cpu_graphs(patch):
    """With pytest's `monkeypatch.setattr`, or with the plain `setattr`."""
    patch(Cpu, "graphs", stand_in_graphs)
    for name, value in (("captures", 0), ("replays", 0), ("skipped", None)):
        patch(Graph, name, value)
