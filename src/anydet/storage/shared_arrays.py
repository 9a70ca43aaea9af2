"""Arrays that one process makes, and that all the processes which it has started can reuse."""

import math
import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.heap import Arena
from typing import TypeVar
from weakref import finalize

import numpy as np

Made = TypeVar("Made", np.ndarray, np.ndarray | None)


def _shared_bytes(size: int) -> Arena:
    """Zeros in a file without a name, which not even a kill leaves behind.

    Memory that a file backs can be taken back by the system, so it gets no process killed. In
    /dev/shm it would also crowd out the batches that a loader's workers send.
    """
    if sys.platform == "win32":
        return Arena(size)  # in the paging file
    with tempfile.TemporaryFile() as file:
        file.truncate(size)  # which takes room only as it is written
        arena = Arena(size, os.dup(file.fileno()))
    finalize(arena, os.close, arena.fd)
    return arena


class SharedArrays:
    """Numbered slots for uint8 arrays, each filled by the first process that needs it.

    A slot's array must be the same whoever makes it. Two processes that fill one at once then
    write the same bytes, so there is no lock.

    Args:
        shapes: [slots, dimensions]

    Raises:
        OSError: if there is no room for them
    """

    def __init__(self, shapes: np.ndarray) -> None:
        self.shapes = shapes
        sizes = shapes.prod(1, dtype=np.int64)
        self._starts = len(shapes) + np.cumsum(sizes) - sizes  # after a byte for each: is it full?
        self._arena = _shared_bytes(max(1, len(shapes) + int(sizes.sum())))
        self._write(0, bytes(len(shapes)))  # where /tmp is in memory, even reading takes room

    def get(self, slot: int, make: Callable[[], Made]) -> Made | np.ndarray:
        """A slot's array, which must not be changed. One of another shape is made every time."""
        shape, start = tuple(self.shapes[slot].tolist()), int(self._starts[slot])
        memory = self._arena.buffer
        if memory[slot]:
            return np.frombuffer(memory, np.uint8, math.prod(shape), start).reshape(shape)
        made = make()
        if made is not None and made.shape == shape:
            with suppress(OSError):  # a full disk only costs time
                self._write(start, made.ravel().data)
                self._write(slot, b"\1")
        return made

    def _write(self, start: int, data: bytes | memoryview) -> None:
        if sys.platform == "win32":
            self._arena.buffer[start : start + len(data)] = data
            return
        while data:  # through the mapping it would take four times as long, in page faults
            written = os.pwrite(self._arena.fd, data, start)
            start, data = start + written, data[written:]
