"""What the numbers on a line of a YOLO label file mean.

After the class come a box or a polygon. Pose labels add keypoints to the box. Saved predictions
add a confidence, and then a track id. One line often cannot tell these apart, and a folder can.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from anydet.datasets.formats.parsing.text_files import numbered_lines
from anydet.datasets.formats.yolo.poses import PoseShape
from anydet_runtime.errors import UserError

START = re.compile(r"\A(#.*\s+)*\d+(\.0*)?([ \t,;]+[-+]?[\d.][\d.,eE+-]*){4}")  # of a label file

_SAMPLE = 60  # files of a folder
_MOST = 0.9  # of lines or points; real labels have a few odd ones


class Dialect(NamedTuple):
    """What the lines in one folder have, besides a class and a box or a polygon."""

    keypoints: bool = False
    pose: PoseShape | None = None  # of the keypoints, if it is known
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


def _points(values: list[float], shape: PoseShape) -> list[tuple[float, float]]:
    """What would be the labelled points of a line, from its box's centre and in shares of it."""
    (x, y, width, height), end = values[:4], 4 + shape.points * shape.stride
    pairs = zip(values[4 : end : shape.stride], values[5 : end : shape.stride], strict=True)
    return [
        ((px - x) / (width or 1e-9), (py - y) / (height or 1e-9))
        for px, py in pairs
        if max(px, py) > 0
    ]


def _held_share(lines: list[list[float]], shape: PoseShape) -> float:
    """The share of points that lie in their line's first four values, taken as a box."""
    held = [max(map(abs, point)) <= 0.6 for values in lines for point in _points(values, shape)]
    return sum(held) / len(held) if held else 1


def _is_oriented_box(values: list[float]) -> bool:
    """Whether the diagonals of four corners halve each other."""
    if len(values) not in (8, 9):
        return False
    gaps = (values[n] + values[n + 4] - values[n + 2] - values[n + 6] for n in (0, 1))
    return all(abs(gap) < 0.01 for gap in gaps)


def _is_twisted(values: list[float]) -> bool:
    """Whether the first four corners make a bow tie, whose corners turn twice to each side."""
    corners = list(zip(values[0:8:2], values[1:8:2], strict=True))
    threes = zip(corners, corners[1:] + corners[:1], corners[2:] + corners[:2], strict=True)
    turns = [(b[0] - a[0]) * (c[1] - b[1]) - (b[1] - a[1]) * (c[0] - b[0]) for a, b, c in threes]
    return sum(turn > 0 for turn in turns) == sum(turn < 0 for turn in turns) == 2


def _is_unlike_polygon(values: list[float], shape: PoseShape) -> bool:
    """A polygon's second corner lies near its first, and the others not all around the first."""
    (x, y, width, height), points = values[:4], _points(values, shape)
    reach = max((math.hypot(px * width, py * height) for px, py in points), default=0)
    is_apart = abs(width - x) > width * 0.6 or abs(height - y) > height * 0.6
    if len(points) < shape.points or (is_apart and math.dist((x, y), (width, height)) > reach):
        return True
    if shape.points == 2 and len(values) <= 10 and _is_twisted(values):
        return True
    spans = [(min(axis), max(axis)) for axis in zip(*points, strict=True)]
    is_centred = all(abs(low + high) < 0.2 for low, high in spans)
    return is_centred and any(high - low > 0.6 for low, high in spans)


def _pose_shape(lines: list[list[float]], expected: bool) -> PoseShape | None:
    """The keypoints that all lines have. If they are `expected`, a single line may show them."""
    lengths = Counter(len(values) for values in lines if len(values) > 4)
    length, count = lengths.most_common(1)[0] if lengths else (0, 0)
    if length < 6 or count < _MOST * lengths.total():  # reading gives the error for the others
        return None
    lines = [values for values in lines if len(values) == length]
    # Up to two values may follow the keypoints. Each of these has a visibility of 0, 1 or 2.
    triples, pairs = PoseShape((length - 4) // 3, 3), PoseShape((length - 4) // 2, 2)
    flags = {flag for values in lines for flag in values[6::3]}
    are_flags = bool(flags) and flags <= {0, 1, 2} and (2 in flags or length > 8 or expected)
    if are_flags and (length > 7 or _held_share(lines, triples) >= _MOST):
        return triples
    is_tracked = length == 6 and all(values[5].is_integer() for values in lines)
    boxes_fit = sum(w / 2 - 0.02 <= x <= 1.02 - w / 2 for x, _, w, *_ in lines) >= _MOST * count
    if is_tracked or all(map(_is_oriented_box, lines)) or not (boxes_fit or length >= 10):
        return None
    for shape in [triples] if length == 7 else [pairs] if length < 10 else [pairs, triples]:
        unlike = sum(_is_unlike_polygon(values, shape) for values in lines)
        # Only small polygons in the middle of their images pass for boxes that fit and hold points.
        is_shown = (expected or count >= 3) and unlike > count / (8 if boxes_fit else 2)
        if is_shown and _held_share(lines, shape) >= _MOST:
            return shape
    return None


def dialect_of(files: Sequence[Path], expects_points: bool) -> Dialect:
    """The dialect of a folder's label files, from a sample of them."""
    lines = []
    for path in files[:: len(files) // _SAMPLE + 1]:
        with suppress(ValueError, UserError):  # reading it gives the error
            lines += [numbers(line)[1:] for _, line in label_lines(path)]
    if not lines:
        return Dialect()
    if pose := _pose_shape(lines, expects_points):
        return Dialect(keypoints=True, pose=pose)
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
