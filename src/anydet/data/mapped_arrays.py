"""Pickling an array that is mapped from a file as that file's name.

A loader's worker that is not forked gets its index by pickle. It then maps the same pages as its
parent, where it would otherwise hold a copy.
"""

from pathlib import Path
from typing import Any

import numpy as np

from anydet.data.ragged import Ragged


def map_array(path: Path) -> np.ndarray:
    """A plain array, since indexing a `np.memmap` is several times slower."""
    return np.asarray(np.load(path, mmap_mode="r"))


class _ByName:
    """Unpickles as the mapped array."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __reduce__(self) -> tuple[Any, ...]:
        return map_array, (self.path,)


def for_pickling(value: Any) -> Any:
    """Replace an array, or those of a `Ragged`, if it is the whole of a file that still exists."""
    if isinstance(value, Ragged):
        return Ragged(*map(for_pickling, value))
    mapped = getattr(value, "base", None)
    if not isinstance(mapped, np.memmap) or mapped.filename is None:
        return value
    whole = value.__array_interface__ == mapped.__array_interface__
    path = Path(mapped.filename)
    return _ByName(path) if whole and path.exists() else value
