"""Rows of different lengths in two flat arrays."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np


def offsets_of(lengths: np.ndarray) -> np.ndarray:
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
        encoded = [text.encode("utf-8", "surrogatepass") for text in texts]
        lengths = np.fromiter(map(len, encoded), np.int64, len(encoded))
        return cls(np.frombuffer(b"".join(encoded), np.uint8), offsets_of(lengths))

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def row(self, n: int) -> np.ndarray:
        return self.values[self.offsets[n] : self.offsets[n + 1]]

    def text(self, n: int) -> str:
        return self.row(n).tobytes().decode("utf-8", "surrogatepass")

    def select(self, rows: np.ndarray) -> "Ragged":
        positions, offsets = spans(self.offsets, rows)
        return Ragged(self.values[positions], offsets)
