"""Decoding every image once, and remembering the result until its file changes."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

import numpy as np

from anydet.console.meter import Meter, side_console
from anydet.datasets.formats.parsing.records import PLACE
from anydet.datasets.index import Index, digest_of
from anydet.datasets.splits.near_duplicates import DRAFT_SIZE, THUMBNAIL_BYTES, thumbnail
from anydet_runtime.inputs.bands import chosen_values, stored_values
from anydet_runtime.inputs.deep_pixels import as_8_bits, value_range
from anydet_runtime.inputs.file_kinds import file_stamp
from anydet_runtime.inputs.limits import check_pixels
from anydet_runtime.inputs.photos import (
    DECODE_ERRORS,
    has_further_pages,
    orientation,
    why_unreadable,
)

# What decoding finds out about an image. All but `key` are 0 for one that cannot be read.
_ROW = np.dtype(
    [
        ("key", np.int64),  # changes with the file
        ("size", np.int64, 2),  # height and width as stored
        ("orientation", np.int64),
        ("digest", np.int64),  # of the encoded bytes
        ("has_pages", bool),  # the file has further pages or frames
        ("bands", np.int64),  # how many it has; 0 for an ordinary picture
        ("range", np.float64, 2),  # low and high of an image of more than 8 bits, or else NaN
        ("thumbnail", np.uint8, THUMBNAIL_BYTES),
    ]
)


def _measure(index: Index, row: int) -> tuple[object, ...]:
    """An image's `_ROW`, without its key."""
    with index.open_image(index, row) as image:
        check_pixels(image.height, image.width)
        size, encoded = (image.height, image.width), getattr(image, "fp", None)
        assert encoded
        position = encoded.tell()
        encoded.seek(0)
        digest = digest_of(encoded.read())
        encoded.seek(position)
        has_pages, values = has_further_pages(image), stored_values(image, index.bands)
        facts, levels = (size, orientation(image), digest, has_pages), (np.nan, np.nan)
        if values is None:
            image.draft(None, DRAFT_SIZE)  # an eighth of the size still reads every byte
            image.load()
            return *facts, 0, levels, np.frombuffer(thumbnail(image), np.uint8)
        chosen = chosen_values(values, index.bands)
        if chosen.dtype != np.uint8:
            levels = value_range(chosen) or levels
        stretched = as_8_bits(chosen, levels if levels[0] < levels[1] else None)
        return *facts, values.shape[2], levels, np.frombuffer(thumbnail(stretched), np.uint8)


def measure_images(index: Index, memory: Path | None) -> tuple[np.ndarray, dict[int, str]]:
    """[N] of `_ROW`, and why each unreadable row is so. `memory` is a folder for the results."""
    states = ((f, file_stamp(f.partition(PLACE)[0]), index.bands) for f in index.all_files())
    keys = [digest_of(repr(state).encode()) for state in states]
    table = np.zeros(len(index), _ROW)
    table["key"] = keys
    with suppress(OSError, ValueError, EOFError):
        earlier = np.load(memory / "measures.npy") if memory else table[:0]
        earlier = earlier if earlier.dtype == _ROW else table[:0]  # or another version wrote it
        places = {key: n for n, key in enumerate(earlier["key"].tolist())}
        known = [row for row, key in enumerate(keys) if key in places]
        table[known] = earlier[[places[keys[row]] for row in known]]

    rows, faults = np.flatnonzero(table["size"][:, 0] == 0).tolist(), {}

    def measure(batch: list[int]) -> int:
        for row in batch:
            try:
                table[row] = keys[row], *_measure(index, row)
            except DECODE_ERRORS as error:
                faults[row] = why_unreadable(error)
        return len(batch)

    batches = [rows[start : start + 32] for start in range(0, len(rows), 32)]
    pool = ThreadPoolExecutor(min(16, os.cpu_count() or 1))
    try:
        with Meter(side_console(), "checking images", len(rows)) as meter:
            for done in accumulate(pool.map(measure, batches)):
                meter.update(done)
    finally:  # an interrupted check goes on where it stopped
        pool.shutdown(cancel_futures=True)
        with suppress(OSError):
            if memory and rows:
                np.save(memory / "measures.npy", table)
    return table, faults
