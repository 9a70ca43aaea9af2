"""Work on images in threads, beside the model, within a fixed amount of memory."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

T = TypeVar("T")

_THREADS = min(8, os.cpu_count() or 1)


class Backlog(Generic[T]):
    """Jobs that run side by side, and whose results are taken in order.

    Together they work on at most `most_pixels`. A larger job runs alone.
    """

    def __init__(self, most_pixels: int) -> None:
        self._most_pixels, self._pool = most_pixels, ThreadPoolExecutor(_THREADS)
        self._jobs = deque[tuple[Future[T], int]]()

    def add(self, job: Callable[[], T], pixels: int) -> list[T]:
        """Start a job. Return the results of the earlier ones that had to make room for it."""
        results = []
        while self._jobs and (
            len(self._jobs) >= _THREADS
            or pixels + sum(held for _, held in self._jobs) > self._most_pixels
        ):
            results.append(self._jobs.popleft()[0].result())
        self._jobs.append((self._pool.submit(job), pixels))
        return results

    def finish(self) -> Iterator[T]:
        """Yield the remaining results, and end the threads."""
        with self._pool:
            while self._jobs:
                yield self._jobs.popleft()[0].result()
