"""What an operator must tell a device graph that is recording it.

A replay runs no Python. It reads the addresses that it recorded, and leaves collectives out.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache, wraps
from typing import Any, TypeVar

import torch

T = TypeVar("T")


class Recorder:
    """Hears of a step's constants and collectives. This one forgets the first and skips the second.

    That suits a trial, which one rank makes while the others go on.
    """

    def keep(self, constant: object) -> None:
        """Hold tensors that the step reads, for as long as it may be replayed."""

    def interrupt(self, collective: Callable[[], object]) -> None:
        """Take a call that must run between two graphs."""


_RECORDER: ContextVar[Recorder | None] = ContextVar("recorder", default=None)


@contextmanager
def reporting_to(recorder: Recorder) -> Iterator[None]:
    """A context in which this thread's operators report to `recorder`."""
    token = _RECORDER.set(recorder)
    try:
        yield
    finally:
        _RECORDER.reset(token)


def device_constant(make: Callable[..., T]) -> Callable[..., T]:
    """Cache the tensors that `make` builds on the host and copies to a device.

    A compiler does not trace `make`, or each step would repeat the copy.
    """
    # An entry that is made in validation also serves training.
    cached = lru_cache(maxsize=256)(torch.inference_mode(False)(make))

    @wraps(make)
    def constant(*arguments: Any) -> T:
        value = cached(*arguments)
        if recorder := _RECORDER.get():
            recorder.keep(value)
        return value

    return torch.compiler.disable(constant)


@torch.compiler.disable
def outside_graph(collective: Callable[[], object]) -> None:
    """Call `collective`, which works in place, now or else at this point of each replay."""
    if recorder := _RECORDER.get():
        recorder.interrupt(collective)
    else:
        collective()
