"""Finding the largest batch that fits in memory."""

import multiprocessing
from collections.abc import Callable
from multiprocessing.connection import Connection

from anydet.hardware.launch import OutOfMemory, why_it_ended
from anydet_runtime.errors import UserError


def _run_and_report(trial: Callable[[], object], report: Connection) -> None:
    try:
        trial()
    except UserError as error:
        report.send(error)
    else:
        report.send(None)


def completes(trial: Callable[[], object]) -> bool:
    """Whether `trial` stays within memory. Any other failure, a crash included, is raised.

    It runs in a process of its own, because few devices recover from running out of memory.
    """
    context = multiprocessing.get_context("spawn")
    inbox, report = context.Pipe(duplex=False)
    process = context.Process(target=_run_and_report, args=(trial, report))
    process.start()
    process.join()
    error = inbox.recv() if inbox.poll() else why_it_ended("A try", process.exitcode or 0)
    if error and not isinstance(error, OutOfMemory):
        raise error
    return error is None


def largest_that_fits(fits: Callable[[int], bool], first: int, limit: int) -> int:
    """Double from `first`, then halve the gap. Returns 0 if not even 1 fits."""
    good, bad, size = 0, limit + 1, min(first, limit)
    while bad - good > 1:
        good, bad = (size, bad) if fits(size) else (good, size)
        size = min(2 * good, limit) if bad > limit else (good + bad) // 2
    return good
