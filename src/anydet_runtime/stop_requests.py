"""Requests to stop, which are Ctrl-C, SIGTERM and SIGHUP: noticing them, and putting them off."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

HANGUP = (signal.SIGHUP,) if hasattr(signal, "SIGHUP") else ()  # a closed terminal sends it
_ECHO_SECONDS = 2  # a terminal, a shell and a launcher all pass the same request on
_asked_at = -math.inf


def _stop_signals() -> tuple[signal.Signals, ...]:
    """Those that this thread may handle. Under nohup, a hangup is no request to stop."""
    if threading.current_thread() is not threading.main_thread():
        return ()
    hangup = (number for number in HANGUP if signal.getsignal(number) != signal.SIG_IGN)
    return signal.SIGINT, signal.SIGTERM, *hangup


def is_new_request() -> bool:
    """Note a signal, and tell whether it is more than the echo of the one before."""
    global _asked_at
    if time.monotonic() - _asked_at <= _ECHO_SECONDS:
        return False
    _asked_at = time.monotonic()
    return True


def forget_requests() -> None:
    """Take the next signal for a new request, however soon it comes."""
    global _asked_at
    _asked_at = -math.inf


@contextmanager
def handlers_restored() -> Iterator[tuple[signal.Signals, ...]]:
    """Yield the signals that this thread may handle."""
    numbers = _stop_signals()
    before = [signal.getsignal(number) for number in numbers]
    try:
        yield numbers
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


class StopRequest:
    """A request to stop, put off until the work that it falls in can be saved."""

    def __init__(self) -> None:
        self._asked = False

    def __bool__(self) -> bool:
        return self._asked

    def _note(self, number: int, frame: FrameType | None) -> None:
        if is_new_request() and self._asked and number == signal.SIGINT:
            raise KeyboardInterrupt
        self._asked = True

    def listen(self) -> None:
        """From now on a signal is only noted, but a second Ctrl-C stops at once."""
        for number in _stop_signals():
            signal.signal(number, self._note)
