"""The error that stands for a user's mistake, and the wording that such errors share."""

import difflib
from collections.abc import Iterable, Sequence

_OUT_OF_MEMORY = (
    "out of memory",  # CUDA, ROCm, XPU and MPS
    "out_of_device_memory",  # Intel's runtime, in three wordings
    "out_of_host_memory",
    "out_of_resources",
    "status_alloc_failed",  # cuDNN and cuBLAS
    "resource_exhausted",  # XLA
    "allocate memory",  # the CPU's allocator, on Linux and on Windows
    "not enough memory",
)


class UserError(Exception):
    """A mistake in the input. Its message names the cause and the cure, and needs no traceback."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Return " Did you mean ...?" for the choices near `word`, or nothing when none is near."""
    near = difflib.get_close_matches(word, list(choices), n=3)
    return f" Did you mean {' or '.join(near)}?" if near else ""


def first_few(items: Sequence[object], limit: int = 3) -> str:
    """Join the first items of a list, and count the rest."""
    shown = ", ".join(str(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit} more"


def first_line(error: BaseException) -> str:
    """Return what a library's error says, without the advice that often follows it."""
    lines = str(error).strip().splitlines()
    return lines[0][:300].rstrip(".") if lines else type(error).__name__


def is_out_of_memory(error: BaseException) -> bool:
    """Whether any device ran out of memory. Lightning's own test matches CUDA's wording alone."""
    by_type = isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"
    return by_type or any(words in str(error).lower() for words in _OUT_OF_MEMORY)
