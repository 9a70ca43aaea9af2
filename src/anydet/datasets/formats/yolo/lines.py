"""What the numbers on a line of a YOLO label file mean.

After the class come a box or a polygon. Pose labels add keypoints to the box. Saved predictions
add a confidence, and then a track id. One line often cannot tell these apart, and a folder can.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from anydet.datasets.formats.parsing.text_files import numbered_lines
from anydet_runtime.errors import UserError

START = re.compile(r"\A(#.*\s+)*\d+(\.0*)?([ \t,;]+[-+]?[\d.][\d.,eE+-]*){4}")  # of a label file

_SAMPLE = 60  # files of a folder


class Dialect(NamedTuple):
    """What the lines in one folder have, besides a class and a box or a polygon."""

    keypoints: bool = False
    track_first: bool = False  # before the box, as FairMOT and JDE have it
    track_last: bool = False
    confidence: bool = False  # after a polygon


def label_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines of a label file with their numbers, less comments."""
    return ((number, line.partition("#")[0]) for number, line in numbered_lines(path))


def numbers(line: str) -> list[float]:
    """A line's class and values. A comma is a decimal comma, or else a separator."""
    words = line.replace(",", " " if "." in line else ".").replace(";", " ").split()
    if len(words) < 5:
        raise ValueError(f"it has {len(words)} values, and a box needs a class and four numbers")
    return [float(word) for word in words]


def _all_surround(lines: list[list[float]], stride: int, end: int) -> bool:
    """Whether each line's first four values, as a box, hold all the points that follow."""
    for values in lines:
        x, y, width, height = values[:4]
        for px, py in zip(values[4:end:stride], values[5:end:stride], strict=False):
            is_near = abs(px - x) <= width * 0.6 and abs(py - y) <= height * 0.6
            if not is_near and (px, py) != (0, 0):
                return False
    return True


def _have_keypoints(lines: list[list[float]]) -> bool:
    lengths = set(map(len, lines))
    if len(lengths) > 1 or (length := lengths.pop()) < 7:
        return False
    # Up to two values may follow the keypoints. Each of these has a visibility of 0, 1 or 2.
    end = length - (length - 4) % 3
    flags = {flag for values in lines for flag in values[6:end:3]}
    are_flags = flags <= {0, 1, 2} and (2 in flags or length > 8)
    if are_flags and (length > 7 or _all_surround(lines, 3, 7)):
        return True
    # Without flags: a polygon's second corner lies near its first, and a width and height need not.
    apart = sum(abs(w - x) > w * 0.6 or abs(h - y) > h * 0.6 for x, y, w, h, *_ in lines)
    if length < 10 or len(lines) < 3 or apart * 2 <= len(lines):
        return False
    return _all_surround(lines, 2, length) or _all_surround(lines, 3, end)


def dialect_of(files: Sequence[Path]) -> Dialect:
    """The dialect of a folder's label files, from a sample of them."""
    lines = []
    for path in files[:: len(files) // _SAMPLE + 1]:
        with suppress(ValueError, UserError):  # reading it gives the error
            lines += [numbers(line)[1:] for _, line in label_lines(path)]
    if not lines:
        return Dialect()
    if _have_keypoints(lines):
        return Dialect(keypoints=True)
    if all(len(v) == 5 and v[0].is_integer() for v in lines) and any(v[4] % 1 for v in lines):
        return Dialect(track_first=True)
    long = [values for values in lines if len(values) > 5]
    ends = [values[-1] for values in long]
    # A polygon may end on the image's lower edge, at 1, but not every polygon does.
    tracked = bool(ends) and all(end.is_integer() for end in ends) and max(ends) >= 1
    if tracked and max(ends) == 1:
        tracked = min(ends) == 1 and not any(1 in values[1:-2:2] for values in long)
    odd = sum((len(values) - tracked) % 2 for values in long)
    return Dialect(track_last=tracked, confidence=odd * 5 >= len(long))


def coordinates(values: list[float], dialect: Dialect) -> list[float]:
    """The box or the polygon among a line's values."""
    if dialect.track_first and len(values) == 5:
        return values[1:]
    if dialect.keypoints or len(values) <= 5:
        return values[:4]
    if values[-1].is_integer() and (dialect.track_last or values[-1] > 1.5):
        values = values[:-1]
        return values[: len(values) // 2 * 2]
    return values[:-1] if len(values) % 2 and dialect.confidence else values
