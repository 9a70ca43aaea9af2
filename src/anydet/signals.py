"""Ctrl-C and SIGTERM: passing them on to the processes that do the work, and putting them off."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.process import BaseProcess
from types import FrameType

_ECHO_SECONDS = 2  # a terminal and a launcher both pass the same Ctrl-C on


@contextmanager
def signals_passed_to(pids: list[int]) -> Iterator[list[int]]:
    """Yield the list of the signals that have come."""
    received: list[int] = []

    def pass_on(number: int, _: object) -> None:
        received.append(number)
        for pid in pids if os.name != "nt" else ():  # there it would kill; the console tells all
            with suppress(OSError):
                os.kill(pid, number)

    with handlers_restored() as numbers:
        for number in numbers:
            signal.signal(number, pass_on)
        yield received


@contextmanager
def handlers_restored() -> Iterator[tuple[signal.Signals, ...]]:
    """Yield the signals that this thread may handle."""
    main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if main else ()
    before = [signal.getsignal(number) for number in numbers]
    try:
        yield numbers
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def start_method() -> str:
    """How `multiprocessing` will start a process. Asking it directly would fix the choice."""
    chosen = multiprocessing.get_start_method(allow_none=True)
    return chosen or multiprocessing.get_all_start_methods()[0]


def start_fork_server(module: str) -> None:
    """Where workers come from a fork server, start one that imports `module` and ignores SIGTERM.

    That is Linux's default from Python 3.14. A signal to the whole job would otherwise end the
    server, and torch's workers with it. It still ends with this process.
    """
    if start_method() != "forkserver":
        return
    from multiprocessing import forkserver, resource_tracker

    forkserver.set_forkserver_preload(["__main__", module])
    resource_tracker.ensure_running()  # starting it can unblock the signal
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    try:
        forkserver.ensure_running()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def leave_signals_to_parent(_: int) -> None:
    """For a loader's worker, which must outlive a signal to the whole job until that has saved."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = multiprocessing.parent_process()  # `os.getppid()` may be a fork server
    if parent and hasattr(signal, "sigwaitinfo"):
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        for watch in (_end_when_parent_says, _end_with_parent):
            threading.Thread(target=watch, args=(parent,), daemon=True).start()


def _end_when_parent_says(parent: BaseProcess) -> None:
    while signal.sigwaitinfo({signal.SIGTERM}).si_pid != parent.pid:
        pass
    os._exit(0)


def _end_with_parent(parent: BaseProcess) -> None:
    """torch's own watch would wait for a fork server, which in turn waits for its workers."""
    parent.join()
    os._exit(0)


class StopRequest:
    """SIGTERM or Ctrl-C, put off until the step that it falls in can be saved."""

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
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, self._note)
