"""SIGTERM and Ctrl-C, put off until the step that they fall in can be saved."""

import signal
import threading
import time
from types import FrameType

_SIGNALS = signal.SIGINT, signal.SIGTERM
_ECHO_SECONDS = 2  # a terminal and a launcher both pass the same Ctrl-C on


class StopRequest:
    def __init__(self) -> None:
        self._first_at: float | None = None

    def __bool__(self) -> bool:
        return self._first_at is not None

    def _note(self, number: int, frame: FrameType | None) -> None:
        if self._first_at is None:
            self._first_at = time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._first_at > _ECHO_SECONDS:
            raise KeyboardInterrupt

    def listen(self) -> None:
        """From now on a signal is only noted, but a second Ctrl-C stops at once."""
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                signal.signal(number, self._note)
