"""Running a function of tensors as device graphs, one for each shape of its input."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from anydet.hardware.graphs import Graphs, Recording
from anydet.hardware.host_work import NotCaptured, RefuseHostWork
from anydet.ops.recording import Recorder, reporting_to
from anydet_runtime.errors import first_line

Groups = dict[str, list[Tensor]]

# The eager calls on a shape before it is recorded, which costs about five. The first graph comes
# early, to show whether graphs work. A rare shape would not repay its own.
_CALLS_BEFORE_FIRST, _CALLS_BEFORE_OTHERS = 2, 7
_MOST_GRAPHS = 64
_MEMORY_FACTOR = 2.5  # graphs keep a call's memory, and eager calls need their own beside it
# Relative errors. Atomic sums vary in their order, and 16 bits then round differently.
_OUTPUT_ERROR, _CHANGE_ERROR = 0.01, 0.1
_ROUNDING = torch.finfo(torch.float32).eps  # of a value, which a tiny change may or may not flip


class _Graph(NamedTuple):
    recording: Recording
    inputs: list[Tensor]
    output: Any


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _cloned(tree: Any) -> Any:
    return tree_map_only(Tensor, Tensor.clone, tree)


def _signature(inputs: Any) -> Hashable:
    leaves = tree_leaves(inputs)
    return tuple((x.shape, x.stride(), x.dtype) if isinstance(x, Tensor) else x for x in leaves)


def _norm(tensors: Sequence[Tensor]) -> Tensor:
    return torch.stack(torch._foreach_norm([x.float() for x in tensors])).norm()


def _distance(first: list[Tensor], second: list[Tensor]) -> Tensor:
    return _norm(torch._foreach_sub([x.float() for x in first], [x.float() for x in second]))


class Replayed:
    """Calls `function` eagerly on a new shape of input, and replays it once that shape recurs.

    A graph is kept only if its first replay does what an eager call does from the same state.

    Args:
        function: takes and returns tensors in tuples and dicts. Any other input is a constant
        state: gives the tensors that `function` changes in place, in named groups
        scratch: the tensors that `function` overwrites without reading them
    """

    def __init__(
        self,
        function: Callable[..., Any],
        graphs: Graphs,
        state: Callable[[], Groups] = dict,
        scratch: Callable[[], Groups] = dict,
    ) -> None:
        self._function, self._graphs = function, graphs
        self._state, self._scratch = state, scratch
        self._recorded: dict[Hashable, _Graph] = {}
        # The rejected ones too: dropping one graph frees the cuBLAS workspace that all of them use.
        self._recordings: list[Recording] = []
        self._calls: Counter[Hashable] = Counter()
        self._largest_input = 0
        self.replays = 0

    def forget(self) -> None:
        """Drop every graph, because what `function` does has changed."""
        self._recorded.clear()
        self._recordings.clear()
        self._calls.clear()

    def eagerly(self, *inputs: Any) -> Any:
        """Call `function` without a graph."""
        with self._graphs.on_own_stream():
            return self._function(*inputs)

    def __call__(self, *inputs: Any) -> Any:
        """Raises `NotCaptured` before it has changed anything."""
        key = _signature(inputs)
        if key not in self._recorded:
            self._calls[key] += 1
            wait = _CALLS_BEFORE_OTHERS if self._recorded else _CALLS_BEFORE_FIRST
            is_due = self._calls[key] > wait and len(self._recordings) < _MOST_GRAPHS
            size = sum(tensor.nbytes for tensor in _tensors(inputs))
            if is_due or self._recorded:
                self._check_memory(max(1.0, size / self._largest_input))
            self._largest_input = max(self._largest_input, size)
            if not (is_due and self._record(key, inputs)):
                return self.eagerly(*inputs)
        graph = self._recorded[key]
        for place, tensor in zip(graph.inputs, _tensors(inputs), strict=True):
            place.copy_(tensor)
        graph.recording.replay()
        self.replays += 1
        return _cloned(graph.output)  # the graphs share their memory

    def rehearse(self, *inputs: Any, watched: bool) -> None:
        """Call `function` uncompiled, and undo it. If it is `watched`, work on the host is refused.

        A first call may fill caches, from the host too, so only a later one can be watched.
        """
        with ExitStack() as contexts:
            contexts.enter_context(self._as_not_captured("its rehearsal failed"))
            contexts.enter_context(self._trial(self._copy_of_state()))
            contexts.enter_context(torch.compiler.set_stance("force_eager"))
            if watched:
                contexts.enter_context(RefuseHostWork(self._graphs.device))
            self.eagerly(*inputs)

    def _check_memory(self, growth: float) -> None:
        if _MEMORY_FACTOR * growth * self._graphs.peak_memory() > self._graphs.memory:
            raise NotCaptured("it takes too much of the device's memory to keep a graph too")

    @contextmanager
    def _as_not_captured(self, what: str) -> Iterator[None]:
        try:
            yield
        except NotCaptured:
            raise
        except Exception as error:  # each vendor's runtime has errors of its own
            raise NotCaptured(f"{what} ({first_line(error)})") from error

    def _copy_of_state(self) -> Groups:
        return {name: [x.detach().clone() for x in group] for name, group in self._state().items()}

    @contextmanager
    def _trial(self, before: Groups) -> Iterator[None]:
        """A context without collectives, after which the state and the generators are as before."""
        device = self._graphs.device
        devices = [] if device.index is None else [device.index]
        try:
            with torch.random.fork_rng(devices, device_type=device.type), reporting_to(Recorder()):
                yield
        finally:
            for name, group in self._state().items():
                for tensor, copy in zip(group, before[name], strict=False):
                    tensor.data.copy_(copy)  # by `data`, so that no cache takes it for a change

    def _record(self, key: Hashable, inputs: Any) -> bool:
        """Record and check a graph. False if values that are not finite leave the check open."""
        with self._as_not_captured("recording it failed"):
            own = _cloned(inputs)
            with self._graphs.recording(next(iter(self._recordings), None)) as recording:
                self._recordings.append(recording)
                output = self._function(*own)
            graph = _Graph(recording, _tensors(own), output)
            errors = self._errors(graph, inputs)
        if not all(allowed.isfinite() for _, _, allowed in errors):
            self._calls[key] = 0
            return False
        for name, error, allowed in errors:
            if not error <= allowed:
                raise NotCaptured(f"its replay and an eager call differ in the {name}")
        self._recorded[key] = graph
        return True

    def _errors(self, graph: _Graph, inputs: Any) -> list[tuple[str, Tensor, Tensor]]:
        """By name, how far a replay ends from an eager call, and how far it may."""

        def changed() -> Groups:
            groups = self._state() | self._scratch()
            return {name: [x.detach() for x in group] for name, group in groups.items() if group}

        def clear_scratch() -> None:
            for tensor in _tensors(self._scratch()):
                tensor.zero_()

        before = self._copy_of_state()
        with self._trial(before):
            clear_scratch()
            expected_output = _cloned(self.eagerly(*inputs))
            expected = _cloned(changed())
        with self._trial(before):
            clear_scratch()
            graph.recording.replay(collectives=False)
            distances = {name: _distance(x, expected[name]) for name, x in changed().items()}
            clear_scratch()  # so that its change is measured from zero
        errors = []
        for name, start in changed().items():
            allowed = _CHANGE_ERROR * _distance(start, expected[name]) + _ROUNDING * _norm(start)
            errors.append((name, distances[name], allowed))
        for actual, wanted in zip(_tensors(graph.output), _tensors(expected_output), strict=True):
            allowed = _OUTPUT_ERROR * _norm([wanted])
            errors.append(("output", _distance([actual], [wanted]), allowed))
        return errors
