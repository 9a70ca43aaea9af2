"""Device graphs: recording a device's work once, to launch all of it with one call.

CUDA, ROCm and XPU differ only in their module of torch and its class of graph.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import torch

from anydet.base.process_state import collector_paused
from anydet.ops.recording import Recorder, reporting_to


class Recording(Recorder):
    """Work that can be replayed: one graph, or several with collectives between them."""

    def __init__(self, new_graph: Callable[[], Any], pool: Any, options: dict[str, str]) -> None:
        self._new_graph, self.pool, self._options = new_graph, pool, options
        self._graphs: list[Any] = []
        self._collectives: list[Callable[[], object]] = []
        self._constants: list[object] = []

    def begin(self) -> None:
        """Start the next graph."""
        self._graphs.append(self._new_graph())
        self._graphs[-1].capture_begin(self.pool, **self._options)

    def end(self) -> None:
        """Finish the latest graph."""
        self._graphs[-1].capture_end()

    def keep(self, constant: object) -> None:
        self._constants.append(constant)

    def interrupt(self, collective: Callable[[], object]) -> None:
        self.end()
        self._collectives.append(collective)
        self.begin()

    def replay(self, collectives: bool = True) -> None:
        """Do the recorded work again, on the same memory."""
        self._graphs[0].replay()
        for collective, graph in zip(self._collectives, self._graphs[1:], strict=True):
            if collectives:
                collective()
            graph.replay()


class Graphs:
    """Records on one device.

    Args:
        runtime: `torch.cuda` or `torch.xpu`
        new_graph: that module's class of graph
        options: for its `capture_begin`
    """

    def __init__(
        self, device: torch.device, runtime: Any, new_graph: Callable[[], Any], **options: str
    ) -> None:
        self.device, self._runtime = device, runtime
        self._recording = partial(Recording, new_graph, options=options)
        self._stream = runtime.Stream(device)
        self.memory: int = runtime.get_device_properties(device).total_memory

    def peak_memory(self) -> int:
        """The most bytes that tensors have taken on the device."""
        return self._runtime.max_memory_allocated(self.device)

    @contextmanager
    def on_own_stream(self) -> Iterator[None]:
        """Work on the stream that records, in order with the current one.

        Libraries make their handles for each stream at its first use, which a graph cannot hold.
        """
        current = self._runtime.current_stream(self.device)
        self._stream.wait_stream(current)
        try:
            with self._runtime.stream(self._stream):
                yield
        finally:
            current.wait_stream(self._stream)

    @contextmanager
    def refusing_waits(self) -> Iterator[None]:
        """Have an operator raise, in any thread, if it waits for the device. An XPU cannot."""
        if not hasattr(self._runtime, "set_sync_debug_mode"):
            yield
            return
        before = self._runtime.get_sync_debug_mode()
        with warnings.catch_warnings(action="ignore"):  # torch calls it a prototype
            self._runtime.set_sync_debug_mode("error")
        try:
            yield
        finally:
            self._runtime.set_sync_debug_mode(before)

    @contextmanager
    def recording(self, beside: Recording | None) -> Iterator[Recording]:
        """Record the context's work without doing it, in memory that is shared with `beside`."""
        self._runtime.synchronize(self.device)
        if self._runtime.memory_reserved(self.device) > self.memory / 2:
            self._runtime.empty_cache()  # the allocator cannot while it records
        recording = self._recording(beside.pool if beside else self._runtime.graph_pool_handle())
        # Collecting an earlier graph would be a call that a recording forbids.
        with collector_paused(), self.on_own_stream(), reporting_to(recording):
            recording.begin()
            try:
                yield recording
            except BaseException:
                with suppress(RuntimeError):
                    recording.end()
                raise
            recording.end()


def graphs_on(device: torch.device) -> Graphs | None:
    """A new recorder for a device, if its kind has graphs. An XPU has them from torch 2.11."""
    if device.type == "cuda":  # by default, the loader's thread that pins memory would break one
        return Graphs(device, torch.cuda, torch.cuda.CUDAGraph, capture_error_mode="thread_local")
    if device.type == "xpu" and hasattr(torch.xpu, "XPUGraph"):
        return Graphs(device, torch.xpu, torch.xpu.XPUGraph)
    return None
