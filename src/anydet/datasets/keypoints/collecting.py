"""The points that a reader finds, until its classes and their skeleton are known."""

import math
import re
from array import array
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from anydet.datasets.keypoints.declared import check_count, declared_skeleton
from anydet.datasets.keypoints.merging import merged
from anydet.datasets.keypoints.sides import flips_by_name
from anydet.datasets.limits import MAX_COORDINATE
from anydet_runtime.skeleton import COCO_PERSON, HIDDEN, UNLABELLED, VISIBLE, Skeleton

Points = Mapping[str, Sequence[float]]  # an object's, by name: x, y and COCO's flag


def _flag(value: float, is_confidence: bool) -> int:
    if is_confidence and 0 <= value <= 1:
        return VISIBLE if value >= 0.5 else UNLABELLED
    if value not in (UNLABELLED, HIDDEN, VISIBLE):
        raise ValueError(f"a point has the visibility {value:g}, which is not 0, 1 or 2")
    return int(value)


def named_points(names: Sequence[str], values: Sequence[Any], stride: int) -> Points:
    """The labelled points among `values`, which are x, y and with a `stride` of 3 a flag.

    A model's labels have confidences for flags. Without flags, (0, 0) is an unlabelled point.
    """
    numbers = [math.nan if value is None else float(value) for value in values]
    xs, ys = numbers[::stride], numbers[1::stride]
    if stride == 2:
        flags = [VISIBLE if max(x, y) > 0 else UNLABELLED for x, y in zip(xs, ys, strict=True)]
    else:
        given = [0 if math.isnan(flag) else flag for flag in numbers[2::3]]
        are_confidences = any(0 < flag < 1 for flag in given)
        flags = [_flag(flag, are_confidences) for flag in given]
    return {
        name: (x, y, flag)
        for name, x, y, flag in zip(names, xs, ys, flags, strict=True)
        if flag and not (math.isnan(x) and math.isnan(y))
    }


def _usual_order(names: list[str]) -> list[str]:
    """Points that were clicked one by one come in any order, which must not be the model's."""
    if set(names) == set(COCO_PERSON.names):
        return list(COCO_PERSON.names)
    return sorted(names, key=lambda name: (re.sub(r"\d+", lambda n: n[0].zfill(9), name), name))


class PointCollector:
    """Unless points are `wanted`, a reader only marks the images that have some."""

    def __init__(self, wanted: bool) -> None:
        self.wanted = wanted
        self.marked: set[int] = set()  # the rows of those images
        self.declared: dict[int, Skeleton] = {}  # by label, where the files list a class's points
        self.values = array("d")  # as `Index.points` has them, with the numbers of `names`
        self.names: dict[str, int] = {}
        self.used: dict[int, dict[str, None]] = defaultdict(dict)  # the names, by label

    def add(self, row: int, label: int, points: Points) -> None:
        """Add the points of an object in the image `row`."""
        self.marked.add(row)
        for name, (x, y, flag) in points.items() if self.wanted else ():
            if not flag:
                continue
            if not (abs(x) < MAX_COORDINATE and abs(y) < MAX_COORDINATE):
                raise ValueError(f"its point {name} is at ({x:g}, {y:g})")
            if name not in self.names:
                self._add_name(name, label)
            self.values.extend((self.names[name], x, y, flag))
            self.used[label][name] = None

    def _add_name(self, name: str, label: int) -> None:
        """A name that was typed in another way would become one more point."""
        for other in self.used[label] if len(name) > 1 else ():
            if other.casefold() == name.casefold():
                raise ValueError(f"its point {name} is spelt {other} elsewhere")
        check_count(len(self.names) + 1)
        self.names[name] = len(self.names)

    def skeleton(self, class_names: Sequence[str]) -> Skeleton | None:
        """The points of all classes: those that are declared, and any others that objects have."""
        parts, owners = [], {}
        for label, name in enumerate(class_names if self.wanted else ()):
            own = [self.declared[label]] if label in self.declared else []
            if others := [n for n in self.used[label] if not (own and n in own[0].names)]:
                own.append(declared_skeleton(_usual_order(others)))
            owners[name] = [point for part in own for point in part.names]
            parts += own
        skeleton = merged(parts, owners)
        if skeleton and not all(part.flips for part in parts):  # one class's say nothing of others
            return replace(skeleton, flips=flips_by_name(skeleton.names))
        return skeleton
