"""Ctrl-C, SIGTERM and SIGHUP among a command's processes: who handles them, and who is told."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.process import BaseProcess

from anydet_runtime.stop_requests import HANGUP, forget_requests, handlers_restored, is_new_request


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
    forget_requests()
    own_pid = os.getpid()

    def interrupt(number: int, _: object) -> None:
        if os.getpid() != own_pid:  # a forked worker, which has nothing to close
            os._exit(128 + number)
        if is_new_request():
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
        is_new_request()
        received.append(number)
        for pid in pids if os.name != "nt" else ():  # there it would kill; the console tells all
            with suppress(OSError):
                os.kill(pid, number)

    with handlers_restored() as numbers:
        for number in numbers:
            signal.signal(number, pass_on)
        with masked(numbers, blocked=False):
            yield received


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
    with masked({signal.SIGTERM, *HANGUP}, blocked=True):
        forkserver.ensure_running()


def leave_signals_to_parent(_: int) -> None:
    """For a loader's worker, which must outlive a signal to the whole job until that has saved."""
    for number in (signal.SIGINT, *HANGUP):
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
