"""Tying points to objects, for tools in which each is a shape of its own."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from pycocotools import mask as mask_codec

from anydet.datasets.builder import IndexBuilder
from anydet.datasets.findings import Problem
from anydet.datasets.formats import ONLY_CLASS
from anydet.datasets.formats.parsing.text_files import located_errors
from anydet.datasets.keypoints.collecting import Points
from anydet.datasets.shapes import extent
from anydet_runtime.outputs.run_lengths import compress
from anydet_runtime.skeleton import HIDDEN, VISIBLE

_HIDDEN = re.compile(r"occluded|hidden|invisible|not.visible", re.IGNORECASE)
_SLACK = 0.1  # of a box's side, for a point that no box holds
_SAME_OBJECT_IOU = 0.7


class Mark(NamedTuple):
    """A shape of one point, or of several that belong together."""

    points: Points
    group: Hashable | None  # what the tool has tied it to
    example: str  # for findings


class Area(NamedTuple):
    """An object that points may belong to."""

    arguments: dict[str, Any]  # of `IndexBuilder.add_object`
    group: Hashable | None

    @property
    def box(self) -> Sequence[float]:
        """x, y, width and height."""
        if box := self.arguments.get("box"):
            return box
        if runs := self.arguments.get("runs"):
            return mask_codec.toBbox(compress(*runs))
        return extent([n for part in self.arguments["polygons"] for n in part] or (0, 0))


def flag_of(notes: Iterable[object]) -> int:
    """A point is visible, unless one of the flags or remarks on it says otherwise."""
    return HIDDEN if any(_HIDDEN.fullmatch(str(note).strip()) for note in notes) else VISIBLE


def _holders(mark: Mark, boxes: np.ndarray) -> list[int]:
    """The boxes [B, 4] that hold most of a mark's points, or else nearly do."""
    places = np.array([point[:2] for point in mark.points.values()])[:, None]
    with np.errstate(invalid="ignore"):
        past = abs(places - boxes[:, :2] - boxes[:, 2:] / 2) - boxes[:, 2:] / 2
    for slack in (0, _SLACK):
        held = (past <= slack * boxes[:, 2:]).all(2).sum(0)
        if 2 * (most := held.max(initial=0)) > len(places):
            return np.flatnonzero(held == most).tolist()
    return []


def _without_outlines(areas: Sequence[Area], boxes: np.ndarray) -> np.ndarray:
    """The areas' `boxes` [B, 4], with NaN for the outline of an object that has a rectangle."""
    outlined = np.array(
        [bool(x.arguments.get("polygons") or x.arguments.get("runs")) for x in areas]
    )
    if outlined.all() or not outlined.any():
        return boxes
    rectangles = boxes[~outlined]
    ious = mask_codec.iou(boxes, rectangles, [False] * len(rectangles))
    return np.where((outlined & (ious.max(1) >= _SAME_OBJECT_IOU))[:, None], np.nan, boxes)


def _repeated(marks: Iterable[Mark]) -> set[str]:
    counts = Counter(name for mark in marks for name in mark.points)
    return {name for name, count in counts.items() if count > 1}


def _joined(marks: Iterable[Mark]) -> Points:
    return {name: point for mark in marks for name, point in mark.points.items()}


class Ties:
    """Call `points_of` for each image, and then `add_boxless`."""

    def __init__(self, builder: IndexBuilder) -> None:
        self._builder, self._has_areas = builder, False
        self._boxless: list[tuple[int, Hashable | None, list[Mark]]] = []

    def _note(self, marks: Iterable[Mark]) -> None:
        self._builder.findings.note(Problem.STRAY_POINTS, *(mark.example for mark in marks))

    def points_of(self, row: int, areas: Sequence[Area], marks: Sequence[Mark]) -> list[Points]:
        """The points of each area: those of its group, and those that only its box can have."""
        self._has_areas = self._has_areas or bool(areas)
        if not marks:
            return [{}] * len(areas)
        boxes = np.array([area.box for area in areas], float).reshape(-1, 4)
        # Of a group's several shapes, the largest is the whole object.
        by_size = np.argsort(boxes[:, 2:].prod(1), kind="stable").tolist()
        owners = {areas[n].group: n for n in by_size if areas[n].group is not None}
        owned: list[list[Mark]] = [[] for _ in areas]
        boxes, loose, outside = _without_outlines(areas, boxes), [], defaultdict(list)
        for mark in marks:
            if mark.group in owners:
                owned[owners[mark.group]].append(mark)
            elif holders := _holders(mark, boxes):
                loose.append((mark, holders))
            else:
                outside[mark.group].append(mark)
        for own in owned:
            if twice := _repeated(own):
                last = next(mark for mark in reversed(own) if twice & mark.points.keys())
                raise ValueError(f"{last.example} gives its object a second point {min(twice)}")
        self._boxless += [(row, group, own) for group, own in outside.items()]
        self._note(_place(loose, owned))
        return list(map(_joined, owned))

    def add_boxless(self) -> None:
        """Make objects of the points outside all boxes, where their class is plain."""
        builder = self._builder
        labels = [label for label, names in builder.points.used.items() if names]
        for row, group, marks in self._boxless:
            has_class = not self._has_areas or (group is not None and len(labels) == 1)
            if not has_class or _repeated(marks):
                self._note(marks)
                continue
            label = labels[0] if len(labels) == 1 else builder.add_class(ONLY_CLASS)
            object_id = "its points" if group is None else f"group {group}"
            with located_errors(marks[0].example, "its object"):
                builder.add_object(row, label, object_id, keypoints=_joined(marks))


def _place(loose: list[tuple[Mark, list[int]]], owned: list[list[Mark]]) -> list[Mark]:
    """Give each mark to the one holder that lacks its points, and return those that have none.

    Where boxes overlap, the marks that are placed first may settle others.
    """
    while True:
        names = [_joined(own).keys() for own in owned]
        claims, waiting = defaultdict(list), []
        for mark, holders in loose:
            free = [n for n in holders if names[n].isdisjoint(mark.points)]
            if len(free) == 1:
                claims[free[0]].append((mark, holders))
            else:
                waiting.append((mark, holders))
        for n, claimants in claims.items():
            twice = _repeated(mark for mark, _ in claimants)
            owned[n] += [mark for mark, _ in claimants if twice.isdisjoint(mark.points)]
            waiting += [pair for pair in claimants if not twice.isdisjoint(pair[0].points)]
        if len(waiting) == len(loose):
            return [mark for mark, _ in waiting]
        loose = waiting
