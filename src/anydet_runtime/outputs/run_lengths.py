"""COCO's run-length masks, handled without ever drawing a whole image."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ..masks import Window

# In COCO's text, a number is a little-endian series of 5-bit digits. Bit 5 says that more follow,
# and the last digit's bit 4 is the sign. From the fourth on, a number is the difference from the
# one two before.
_NEEDS_ANOTHER_DIGIT = 16 << 5 * np.arange(8)


def parse_counts(counts: str | bytes | list[int]) -> np.ndarray:
    """Return the run lengths in either form of `counts`. Raises ValueError for anything else."""
    if isinstance(counts, list):
        return np.array(counts, np.int64).reshape(len(counts))
    text = counts.encode("ascii") if isinstance(counts, str) else counts
    digits = np.frombuffer(text, np.uint8).astype(np.int64) - 48
    if not len(digits) or digits.min() < 0 or digits.max() > 63 or digits[-1] & 32:
        raise ValueError("its counts are not COCO's compressed text")
    ends = np.flatnonzero(digits & 32 == 0)
    starts = np.concatenate(([0], ends[:-1] + 1))
    widths = ends - starts + 1
    if widths.max() > 8:
        raise ValueError("its counts are too large")
    places = np.arange(len(digits)) - np.repeat(starts, widths)
    runs = np.add.reduceat((digits & 31) << (5 * places), starts)
    runs -= (digits[ends] >> 4 & 1) << (5 * widths)
    runs[1::2] = np.cumsum(runs[1::2])
    runs[2::2] = np.cumsum(runs[2::2])
    return runs


def compress_all(masks: Sequence[np.ndarray], size: tuple[int, int]) -> list[dict[str, Any]]:
    """Return each mask's runs as a COCO file holds them. One pass for all is faster."""
    if not masks:
        return []
    runs, lengths = np.concatenate(masks).astype(np.int64), np.array([len(x) for x in masks])
    starts = lengths.cumsum() - lengths
    differs = np.arange(len(runs)) - starts.repeat(lengths) >= 3
    runs[2:] -= runs[:-2] * differs[2:]
    widths = 1 + _NEEDS_ANOTHER_DIGIT.searchsorted(np.maximum(runs, ~runs), "right")
    ends = widths.cumsum()
    firsts = ends - widths
    places = np.arange(widths.sum()) - firsts.repeat(widths)
    digits = (runs.repeat(widths) >> 5 * places).astype(np.uint8) & 31 | 32
    digits[ends - 1] -= 32
    text = (digits + 48).tobytes().decode("ascii")
    bounds = [*np.append(firsts, len(text))[starts].tolist(), len(text)]
    return [{"size": list(size), "counts": text[start:end]} for start, end in pairwise(bounds)]


def compress(runs: np.ndarray, size: tuple[int, int]) -> dict[str, Any]:
    """Return one mask as a COCO file holds it."""
    return compress_all([runs], size)[0]


def encode_window(window: np.ndarray, top: int, left: int, size: tuple[int, int]) -> np.ndarray:
    """Return the runs of an image of `size` that is empty outside the boolean `window`."""
    height, width = size
    rows = np.zeros((len(window) + 2, window.shape[1]), bool)
    rows[1:-1] = window
    # Runs go down the columns. Sorting their few edges is faster than transposing the window.
    y, x = np.divmod(np.flatnonzero(rows[1:] != rows[:-1]), max(window.shape[1], 1))
    edges = np.sort((x + left) * height + y + top)
    # A run that ends one column and starts the next is one run.
    joined = np.flatnonzero(edges[1:] == edges[:-1])
    if len(joined):
        edges = np.delete(edges, np.concatenate((joined, joined + 1)))
    bounds = np.concatenate(([0], edges, [height * width]))
    runs = bounds[1:] - bounds[:-1]
    return runs[:-1] if runs[-1] == 0 else runs


def decode_columns(runs: np.ndarray, height: int, left: int, right: int) -> np.ndarray:
    """Return the columns from `left` up to `right`, as uint8 [height, right - left]."""
    ends = np.clip(np.cumsum(runs, dtype=np.int64), left * height, right * height)
    values = (np.arange(len(runs)) % 2).astype(np.uint8)
    return np.repeat(values, np.diff(ends, prepend=left * height)).reshape(-1, height).T


def mask_window(mask: dict[str, Any]) -> Window | None:
    """The part of COCO's run-length `mask` that holds its pixels, or None if it has none."""
    height, runs = mask["size"][0], parse_counts(mask["counts"])
    ends = np.cumsum(runs)
    starts, ends = ends[:-1:2][runs[1::2] > 0], ends[1::2][runs[1::2] > 0]
    if not len(starts):
        return None
    left, right = int(starts[0] // height), int(-(-ends[-1] // height))
    columns = decode_columns(runs, height, left, right)
    top, bottom = np.flatnonzero(columns.any(1))[[0, -1]].tolist()
    return columns[top : bottom + 1] > 0, top, left


def runs_by_value(values: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each value of an id map [height, width] but 0, with its runs."""
    flat = values.ravel(order="F")
    starts = np.flatnonzero(np.concatenate(([True], flat[1:] != flat[:-1])))
    edges, owners = np.stack((starts, np.append(starts[1:], len(flat))), 1), flat[starts]
    order = np.argsort(owners, kind="stable")
    ids, firsts = np.unique(owners[order], return_index=True)
    for value, first, end in zip(ids.tolist(), firsts, [*firsts[1:], len(order)], strict=True):
        if value:
            runs = np.diff(edges[order[first:end]].ravel(), prepend=0, append=len(flat))
            yield int(value), runs[:-1] if runs[-1] == 0 else runs
