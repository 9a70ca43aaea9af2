"""Passing Ctrl-C and SIGTERM on to the processes that do the work."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress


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


def leave_signals_to_parent(_: int) -> None:
    """For a loader's worker, which must outlive a signal to the whole job until that has saved."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(signal, "sigwaitinfo"):
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        threading.Thread(target=_end_when_parent_says, args=(os.getppid(),), daemon=True).start()


def _end_when_parent_says(parent: int) -> None:
    while signal.sigwaitinfo({signal.SIGTERM}).si_pid != parent and os.getppid() == parent:
        pass
    os._exit(0)
