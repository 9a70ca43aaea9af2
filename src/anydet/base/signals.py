"""Requests to stop, which are Ctrl-C, SIGTERM and SIGHUP: passing them on, and putting them off."""

import math
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.process import BaseProcess
from types import FrameType

_HANGUP = (signal.SIGHUP,) if hasattr(signal, "SIGHUP") else ()  # a closed terminal sends it
_ECHO_SECONDS = 2  # a terminal, a shell and a launcher all pass the same request on
_asked_at = -math.inf


def _stop_signals() -> tuple[signal.Signals, ...]:
    """Those that this thread may handle. Under nohup, a hangup is no request to stop."""
    if threading.current_thread() is not threading.main_thread():
        return ()
    hangup = (number for number in _HANGUP if signal.getsignal(number) != signal.SIG_IGN)
    return signal.SIGINT, signal.SIGTERM, *hangup


def _is_new_request() -> bool:
    """Note a signal, and tell whether it is more than the echo of the one before."""
    global _asked_at
    if time.monotonic() - _asked_at <= _ECHO_SECONDS:
        return False
    _asked_at = time.monotonic()
    return True


@contextmanager
def masked(numbers: Iterable[int], blocked: bool) -> Iterator[None]:
    """Block or unblock signals in this thread, and so in the processes that it starts.

    A sweep starts its processes with these signals blocked, until they have their handlers.
    """
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK if blocked else signal.SIG_UNBLOCK, numbers)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def stops_as_interrupts() -> Iterator[None]:
    """Raise KeyboardInterrupt at a request to stop, so that files and runs are closed properly.

    A handler that the caller has set stays.
    """
    global _asked_at
    _asked_at, own_pid = -math.inf, os.getpid()

    def interrupt(number: int, _: object) -> None:
        if os.getpid() != own_pid:  # a forked worker, which has nothing to close
            os._exit(128 + number)
        if _is_new_request():
            raise KeyboardInterrupt

    with handlers_restored() as numbers:
        for number in numbers:
            if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
                signal.signal(number, interrupt)
        with masked(numbers, blocked=False):
            yield


@contextmanager
def signals_passed_to(pids: list[int]) -> Iterator[list[int]]:
    """Yield the list of the signals that have come."""
    received: list[int] = []

    def pass_on(number: int, _: object) -> None:
        _is_new_request()
        received.append(number)
        for pid in pids if os.name != "nt" else ():  # there it would kill; the console tells all
            with suppress(OSError):
                os.kill(pid, number)

    with handlers_restored() as numbers:
        for number in numbers:
            signal.signal(number, pass_on)
        with masked(numbers, blocked=False):
            yield received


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


def start_method() -> str:
    """How `multiprocessing` will start a process. Asking it directly would fix the choice."""
    chosen = multiprocessing.get_start_method(allow_none=True)
    return chosen or multiprocessing.get_all_start_methods()[0]


def start_fork_server(module: str) -> None:
    """Where workers come from a fork server, start one that imports `module` and ignores signals.

    That is Linux's default from Python 3.14. A signal to the whole job would otherwise end the
    server, and torch's workers with it. It still ends with this process.
    """
    if start_method() != "forkserver":
        return
    from multiprocessing import forkserver, resource_tracker

    forkserver.set_forkserver_preload(["__main__", module])
    resource_tracker.ensure_running()  # starting it can unblock the signal
    with masked({signal.SIGTERM, *_HANGUP}, blocked=True):
        forkserver.ensure_running()


def leave_signals_to_parent(_: int) -> None:
    """For a loader's worker, which must outlive a signal to the whole job until that has saved."""
    for number in (signal.SIGINT, *_HANGUP):
        signal.signal(number, signal.SIG_IGN)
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
    """A request to stop, put off until the step that it falls in can be saved."""

    def __init__(self) -> None:
        self._asked = False

    def __bool__(self) -> bool:
        return self._asked

    def _note(self, number: int, frame: FrameType | None) -> None:
        if _is_new_request() and self._asked and number == signal.SIGINT:
            raise KeyboardInterrupt
        self._asked = True

    def listen(self) -> None:
        """From now on a signal is only noted, but a second Ctrl-C stops at once."""
        for number in _stop_signals():
            signal.signal(number, self._note)
