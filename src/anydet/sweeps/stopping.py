"""Stopping a sweep whose trials run in a launcher's processes."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker

import psutil

from anydet.base.signals import masked
from anydet_runtime.stop_requests import handlers_restored

TRIAL_MODULE = "anydet.cli.worker"
INTERRUPTED = "Interrupted. The same command goes on with this sweep."
SECONDS_TO_SAVE = 60


def _running_trials() -> Iterator[psutil.Process]:
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if TRIAL_MODULE in process.cmdline():
                yield process


@contextmanager
def _blocked_in_new_processes(numbers: tuple[signal.Signals, ...]) -> Iterator[None]:
    """They inherit this thread's mask. Another thread takes the signals, for the usual handlers."""
    if sys.platform == "win32":
        yield
        return
    done = threading.Event()
    threading.Thread(target=done.wait, daemon=True).start()
    try:
        with masked(numbers, blocked=True):
            with suppress(ImportError):  # joblib would start these later, and unblock the signals
                from joblib.externals.loky.backend import resource_tracker as lokys_tracker

                for tracker in (lokys_tracker, resource_tracker):
                    with masked(numbers, blocked=True):
                        tracker.ensure_running()
            yield
    finally:
        done.set()


@contextmanager
def trials_stopped_first() -> Iterator[None]:
    """At a request to stop, let the trials save before the launcher learns of it.

    joblib kills its workers, and all that they have started, at a KeyboardInterrupt and when one
    of them ends. So a terminal's signal must not reach the idle ones either.
    """
    asked = False

    def stop(number: int, _: object) -> None:
        nonlocal asked
        if asked:  # the same request again, by way of a shell or a scheduler
            return
        asked, trials = True, list(_running_trials())
        for trial in trials if os.name != "nt" else ():  # there the console tells them
            with suppress(psutil.Error):
                trial.send_signal(number)
        psutil.wait_procs(trials, SECONDS_TO_SAVE)
        raise KeyboardInterrupt(INTERRUPTED)

    with handlers_restored() as numbers:
        for number in numbers:
            signal.signal(number, stop)
        with _blocked_in_new_processes(numbers):
            yield
