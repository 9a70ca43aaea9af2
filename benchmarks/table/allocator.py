"""Which allocator settings a peer gets. anydet's own make torchvision faster too."""

import multiprocessing
import os
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.pool import Pool
from unittest import mock

# For a peer in a process of its own: keep all freed memory, which is the fastest setting.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34)}


@contextmanager
def process_with_defaults(tasks: int | None = None) -> Iterator[Pool]:
    """A worker with the system's settings, which is replaced after so many `tasks`."""
    defaults = {k: v for k, v in os.environ.items() if not k.startswith(("MALLOC_", "THP_"))}
    with (
        mock.patch.dict(os.environ, defaults, clear=True),
        multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=tasks) as pool,
    ):
        yield pool
