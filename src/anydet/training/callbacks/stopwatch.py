"""Timing each training step to its end on the device, and tracing some."""

from contextlib import ExitStack
from pathlib import Path
from time import perf_counter
from typing import Any

from lightning.pytorch import Callback

from anydet.hardware.selection import Hardware

TRACED_STEPS = 3


class Stopwatch(Callback):
    """Times `steps` steps after `warmup`. Those that follow go into a trace, if it has a folder."""

    def __init__(self, hardware: Hardware, warmup: int, steps: int, trace: Path | None) -> None:
        self.backend, self.index = hardware.backend, hardware.index
        self.timed, self.trace = range(warmup, warmup + steps), trace
        self.seconds: list[float] = []  # each includes the wait for its batch
        self.waited = 0.0
        self.peak_bytes: int | None = None
        self._done, self._clock, self._tracing = 0, 0.0, ExitStack()

    def on_train_batch_start(self, *args: Any, **kwargs: Any) -> None:
        if self._done in self.timed:
            self.waited += perf_counter() - self._clock

    def on_train_batch_end(self, trainer: Any, pl_module: Any, *args: Any) -> None:
        self.backend.synchronize(self.index)
        if self._done in self.timed:
            self.seconds.append(perf_counter() - self._clock)
        self._done += 1
        if self._done == self.timed.start:
            self.backend.reset_peak_memory(self.index)
        if self._done == self.timed.stop:
            replayed = pl_module.captured and pl_module.captured.replays  # and allocated nothing
            self.peak_bytes = self.backend.memory(self.index).get(
                "reserved" if replayed else "peak"
            )
            if self.trace:
                self._tracing.enter_context(self.backend.tracing(self.trace))
        self._clock = perf_counter()

    def on_train_end(self, *args: Any) -> None:
        self._tracing.close()

    on_exception = on_train_end  # type: ignore[assignment]
