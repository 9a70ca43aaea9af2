"""The arrays of an index: rows of different lengths, and arrays that are mapped from files."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    """Where each of N rows starts, and where the last ends: [N] -> [N + 1]."""
    return np.concatenate(([0], np.cumsum(lengths, dtype=np.int64)))


def spans(offsets: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions that `rows` cover, in order, and the offsets of that selection."""
    lengths = offsets[rows + 1] - offsets[rows]
    selected = offsets_of(lengths)
    return np.repeat(offsets[rows] - selected[:-1], lengths) + np.arange(selected[-1]), selected


class Ragged(NamedTuple):
    """Row n is `values[offsets[n]:offsets[n + 1]]`."""

    values: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of_texts(cls, texts: Iterable[str]) -> "Ragged":
        """A row of bytes for each text."""
        encoded = [text.encode("utf-8", "surrogatepass") for text in texts]
        lengths = np.fromiter(map(len, encoded), np.int64, len(encoded))
        return cls(np.frombuffer(b"".join(encoded), np.uint8), offsets_of(lengths))

    @property
    def lengths(self) -> np.ndarray:
        """The length of each row."""
        return np.diff(self.offsets)

    def row(self, n: int) -> np.ndarray:
        """The values of one row."""
        return self.values[self.offsets[n] : self.offsets[n + 1]]

    def text(self, n: int) -> str:
        """One row as text."""
        return self.row(n).tobytes().decode("utf-8", "surrogatepass")

    def select(self, rows: np.ndarray) -> "Ragged":
        """These rows alone."""
        positions, offsets = spans(self.offsets, rows)
        return Ragged(self.values[positions], offsets)


def map_array(path: Path) -> np.ndarray:
    """A plain array, since indexing a `np.memmap` is several times slower."""
    return np.asarray(np.load(path, mmap_mode="r"))


class _ByName:
    """Unpickles as the mapped array, so a worker that is not forked maps its parent's pages."""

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
