"""Passing Python values between the processes of one job."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

from torch import distributed

from anydet_runtime.errors import UserError

T = TypeVar("T")


class Ranks:
    """Works on any device, and alone. The values go over gloo, so no device waits for them."""

    waits_for_device = False  # whether passing a value waits for all work on the device

    def __init__(self) -> None:
        joined = distributed.is_available() and distributed.is_initialized()
        # Long enough for the others to wait while the first rank scores a large set.
        self._group: Any = (
            distributed.new_group(backend="gloo", timeout=timedelta(hours=2)) if joined else None
        )
        self.rank = distributed.get_rank() if joined else 0
        self.count = distributed.get_world_size() if joined else 1

    def gather(self, value: T) -> list[T]:
        """The first rank gets every rank's value; the others get nothing."""
        if self._group is None:
            return [value]
        values: list[Any] = [None] * self.count if self.rank == 0 else []
        distributed.gather_object(value, values or None, dst=0, group=self._group)
        return values

    def broadcast(self, value: T) -> T:
        """Every rank gets the first rank's value."""
        values = [value]
        if self._group is not None:
            distributed.broadcast_object_list(values, src=0, group=self._group)
        return values[0]

    def on_rank_zero(self, action: Callable[[], T]) -> T:
        """Only the first rank acts. Every rank gets its result, or raises its UserError."""
        outcome: Any = None
        try:
            outcome = action() if self.rank == 0 else None
        except UserError as error:
            self.broadcast(error)
            raise
        if isinstance(outcome := self.broadcast(outcome), UserError):
            raise outcome
        return outcome

    def all_gather(self, value: T) -> list[T]:
        """Every rank gets every rank's value."""
        return self.broadcast(self.gather(value))
