"""Decoding every image once, and remembering the result until its file changes."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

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

_NUMBERS = "key", "height", "width", "orientation", "digest", "has_pages", "bands"
_ROW = np.dtype(
    [
        *((name, np.int64) for name in _NUMBERS),
        ("range", np.float64, 2),
        ("thumbnail", f"V{THUMBNAIL_BYTES}"),
    ]
)


class Measures(NamedTuple):
    """What decoding found out about each image of a split."""

    sizes: np.ndarray  # [N, 2] height and width as stored; 0 for an image that cannot be read
    orientations: np.ndarray  # [N]
    digests: np.ndarray  # [N] int64, of the encoded bytes
    thumbnails: np.ndarray  # [N, THUMBNAIL_BYTES] uint8
    value_ranges: np.ndarray  # [N, 2] low and high of an image of more than 8 bits, or else NaN
    has_pages: np.ndarray  # [N] bool: the file has further pages or frames
    bands: np.ndarray  # [N] how many an image has; 0 for an ordinary picture
    faults: dict[int, str]  # why not, by row


def _measure(index: Index, row: int) -> tuple[object, ...] | str:
    try:
        with index.open_image(index, row) as image:
            check_pixels(image.height, image.width)
            size, encoded = (image.height, image.width), getattr(image, "fp", None)
            assert encoded
            position = encoded.tell()
            encoded.seek(0)
            digest = digest_of(encoded.read())
            encoded.seek(position)
            has_pages, values = has_further_pages(image), stored_values(image, index.bands)
            facts, levels = (*size, orientation(image), digest, has_pages), (np.nan, np.nan)
            if values is None:
                image.draft(None, DRAFT_SIZE)  # an eighth of the size still reads every byte
                image.load()
                return *facts, 0, levels, thumbnail(image)
            chosen = chosen_values(values, index.bands)
            if chosen.dtype != np.uint8:
                levels = value_range(chosen) or levels
            stretched = as_8_bits(chosen, levels if levels[0] < levels[1] else None)
            return *facts, values.shape[2], levels, thumbnail(stretched)
    except DECODE_ERRORS as error:
        return why_unreadable(error)


def measure_images(index: Index, memory: Path | None) -> Measures:
    """`memory` is a folder for the results."""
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

    rows, faults = np.flatnonzero(table["height"] == 0).tolist(), {}
    batches = [rows[start : start + 32] for start in range(0, len(rows), 32)]
    pool = ThreadPoolExecutor(min(16, os.cpu_count() or 1))
    try:
        with Meter(side_console(), "checking images", len(rows)) as meter:
            measured = pool.map(lambda batch: [_measure(index, row) for row in batch], batches)
            for number, (batch, results) in enumerate(zip(batches, measured, strict=True)):
                for row, result in zip(batch, results, strict=True):
                    if isinstance(result, str):
                        faults[row] = result
                    else:
                        table[row] = keys[row], *result
                meter.update(32 * number + len(batch))
    finally:  # an interrupted check goes on where it stopped
        pool.shutdown(cancel_futures=True)
        with suppress(OSError):
            if memory and rows:
                np.save(memory / "measures.npy", table)
    sizes = np.stack((table["height"], table["width"]), 1)
    thumbnails = np.frombuffer(table["thumbnail"].tobytes(), np.uint8).reshape(-1, THUMBNAIL_BYTES)
    return Measures(
        sizes,
        table["orientation"],
        table["digest"].copy(),
        thumbnails,
        table["range"].copy(),
        table["has_pages"] > 0,
        table["bands"],
        faults,
    )
