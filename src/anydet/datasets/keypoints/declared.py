"""A skeleton from what label files say of it: names, `flip_idx` and edges."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from anydet.datasets.keypoints.sides import flips_by_name, name_sides
from anydet.datasets.limits import MAX_KEYPOINTS
from anydet.datasets.names import class_name
from anydet_runtime.skeleton import COCO_PERSON, Skeleton, are_pairs


def check_count(count: int) -> None:
    """Refuse a number of points that no model could have."""
    if not 0 < count <= MAX_KEYPOINTS:
        raise ValueError(f"it has {count:,} points, and 1 to {MAX_KEYPOINTS:,} can be read")


def numbered(count: int) -> tuple[str, ...]:
    """The names of points that have none. They count from 0, as `flip_idx` does."""
    check_count(count)
    return tuple(f"point_{n}" for n in range(count))


def _distinct(names: Sequence[object]) -> tuple[str, ...]:
    if not isinstance(names, list | tuple) or any(isinstance(n, list | dict) for n in names):
        raise TypeError("the names of its points are not a list of texts")
    given = ["" if name is None else class_name(name) for name in names]
    counts, spare = Counter(given), numbered(len(given))
    return tuple(
        f"{name}_{n}" if name and counts[name] > 1 else name or spare[n]
        for n, name in enumerate(given)
    )


def _flips(names: tuple[str, ...], flip_idx: Any) -> tuple[int, ...] | None:
    if not flip_idx:
        return flips_by_name(names)
    flips = tuple(map(int, flip_idx))
    if not are_pairs(flips, len(names)):
        raise ValueError(
            f"flip_idx must list each of the points 0 to {len(names) - 1} once, swapped in pairs"
        )
    # Tools write 0, 1, 2, ... when nobody has told them the pairs.
    is_default = flips == tuple(range(len(names))) and name_sides(names)
    return flips_by_name(names) if is_default else flips


def _edges(names: tuple[str, ...], pairs: Any, first: int) -> tuple[tuple[int, int], ...]:
    """Edges only show in pictures, so those that make no sense are left out."""
    ends = []
    for pair in pairs if isinstance(pairs, list | tuple) else ():
        with suppress(TypeError, ValueError, OverflowError):
            a, b = (end if end in names else int(end) for end in pair)
            ends.append((a, b))
    used = {end for pair in ends for end in pair}
    first = 0 if 0 in used else 1 if len(names) in used else first
    numbers: dict[Any, int] = {key: n for n, name in enumerate(names) for key in (name, n + first)}
    return tuple((numbers[a], numbers[b]) for a, b in ends if a in numbers and b in numbers)


def declared_skeleton(
    names: Sequence[object], flip_idx: Any = None, edges: Any = None, first: int = 1
) -> Skeleton:
    """The skeleton of one class. Raises ValueError or TypeError for a bad value.

    `edges` are pairs of names or of numbers, which count from `first` unless they show otherwise.
    """
    own = _distinct(names)
    flips = _flips(own, flip_idx)
    if own == numbered(len(COCO_PERSON)) and flips == COCO_PERSON.flips:
        return COCO_PERSON
    usual = COCO_PERSON.edges if own == COCO_PERSON.names else ()
    return Skeleton(own, flips, _edges(own, edges, first) or usual)
