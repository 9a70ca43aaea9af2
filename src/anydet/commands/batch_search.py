"""Finding the largest batch that fits in memory."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from anydet.hardware.launch import OutOfMemory


def completes(trial: Callable[[], object]) -> bool:
    """Run `trial` in a process of its own: few devices recover from running out of memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            pool.submit(trial).result()
        except (OutOfMemory, BrokenProcessPool):
            return False
    return True


def largest_that_fits(fits: Callable[[int], bool], first: int, limit: int) -> int:
    """Double from `first`, then halve the gap. Returns 0 if not even 1 fits."""
    good, bad, size = 0, limit + 1, min(first, limit)
    while bad - good > 1:
        good, bad = (size, bad) if fits(size) else (good, size)
        size = min(2 * good, limit) if bad > limit else (good + bad) // 2
    return good
