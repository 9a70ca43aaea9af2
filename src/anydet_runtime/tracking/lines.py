"""Counting lines, and when an object has crossed one."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..errors import UserError
from ..outputs.predicted import Moment
from ..structures import Size

_FORM = "A line is x1,y1,x2,y2 in pixels, as in lines=[[0,216,768,216]]."
_SHORTEST = 2  # in pixels; shares of the picture give no more than this
# An object is past a line with all of its box. For a tiny or a huge box, its centre is past it by
# these shares of the picture instead.
_LEAST_MARGIN, _MOST_MARGIN = 1 / 50, 1 / 8
_LEAST_TRAVEL = 0.5  # in margins: with less, an object has only stood on the line

Point = tuple[float, float]


class Line(NamedTuple):
    """From (x1, y1) to (x2, y2), in the pixels of the upright frame."""

    x1: float
    y1: float
    x2: float
    y2: float

    def __str__(self) -> str:
        return f"[{','.join(f'{value:g}' for value in self)}]"

    @property
    def is_level(self) -> bool:
        """Whether it is at least as wide as it is tall."""
        return abs(self.x2 - self.x1) >= abs(self.y2 - self.y1)

    @property
    def directions(self) -> tuple[str, str]:
        """The names of crossing it against its normal, and along that."""
        return ("up", "down") if self.is_level else ("left", "right")

    @property
    def normal(self) -> Point:
        """The unit vector across it that points down or right, whichever end comes first."""
        x, y = self.y1 - self.y2, self.x2 - self.x1
        length = math.copysign(math.hypot(x, y), y if self.is_level else x)
        return x / length, y / length

    def spans(self, point: Point) -> bool:
        """Whether `point` lies between its ends."""
        x, y = self.x2 - self.x1, self.y2 - self.y1
        return 0 <= (point[0] - self.x1) * x + (point[1] - self.y1) * y <= x * x + y * y

    def distance(self, point: Point) -> float:
        """How far `point` is from it, along its normal."""
        x, y = self.normal
        return (point[0] - self.x1) * x + (point[1] - self.y1) * y

    def enters(self, size: Size) -> bool:
        """Whether a part of it is inside a frame of that size, and not just on its border."""
        (height, width), (x1, y1, x2, y2) = size, self
        if max(x1, x2) <= 0 or min(x1, x2) >= width or max(y1, y2) <= 0 or min(y1, y2) >= height:
            return False
        corners = [self.distance((x, y)) for x in (0, width) for y in (0, height)]
        return min(corners) < 0 < max(corners)


def parse_lines(given: object) -> tuple[Line, ...]:
    """The lines of a list of [x1, y1, x2, y2]. None has none."""
    if not isinstance(given, list | tuple | None):
        raise UserError(f"lines={given} is no list of lines. {_FORM}")
    lines = []
    for each in given or ():
        if not isinstance(each, list | tuple):
            raise UserError(f"lines={given} needs brackets around each line. {_FORM}")
        numbers = [x for x in each if isinstance(x, int | float) and not isinstance(x, bool)]
        if not (len(each) == len(numbers) == 4 and all(abs(x) < 1e9 for x in numbers)):
            raise UserError(f"lines has {each}, which is not four numbers. {_FORM}")
        if math.dist(numbers[:2], numbers[2:]) < _SHORTEST:
            raise UserError(f"lines has {each}, which is under {_SHORTEST} pixels long. {_FORM}")
        lines.append(Line(*map(float, numbers)))
    return tuple(lines)


class Passage(NamedTuple):
    """A crossing of a line, in the first frame that shows the object's centre beyond it."""

    direction: str
    moment: Moment


class Sides:
    """On which side of a line one object is.

    It changes sides only once it is well past the line, so that wavering on it is one crossing.
    """

    def __init__(self, line: Line, size: Size) -> None:
        self._line, self._normal = line, tuple(map(abs, line.normal))
        self._across = self._extent(size[1], size[0])
        self._side = False  # True along the normal
        self._farthest = 0.0  # that it has been on that side, in margins
        self._last: tuple[Point, float, float] | None = None  # centre, in pixels, in margins
        self._passage: Passage | None = None  # its centre's latest, if that was between the ends

    def _extent(self, width: float, height: float) -> float:
        return width * self._normal[0] + height * self._normal[1]

    def move(self, box: Sequence[float], moment: Moment) -> Passage | None:
        """Take its next box, as x, y, width and height. Return a crossing that this completes."""
        centre = box[0] + box[2] / 2, box[1] + box[3] / 2
        margin = max(self._extent(box[2], box[3]) / 2, _LEAST_MARGIN * self._across)
        distance = self._line.distance(centre)
        margins, side = abs(distance) / min(margin, _MOST_MARGIN * self._across), distance > 0
        if self._last is None:
            self._side = side
        elif side != (self._last[1] > 0):
            (x, y), before, _ = self._last
            share = before / (before - distance)
            place = x + share * (centre[0] - x), y + share * (centre[1] - y)
            passage = Passage(self._line.directions[side], moment)
            self._passage = passage if self._line.spans(place) else None
        self._last = centre, distance, margins
        if side == self._side:
            self._farthest = max(self._farthest, margins)
        elif margins >= 1:
            self._side, self._farthest = side, margins
            return self._passage
        return None

    def end(self) -> Passage | None:
        """The crossing of an object that was last seen beyond the line, but still on it."""
        if self._last is None or (self._last[1] > 0) == self._side:
            return None
        return self._passage if self._farthest + self._last[2] >= _LEAST_TRAVEL else None
