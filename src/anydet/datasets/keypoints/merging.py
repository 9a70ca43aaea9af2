"""One skeleton for several classes, label sets or splits. Points are matched by name."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from anydet.datasets.keypoints.declared import numbered
from anydet.datasets.keypoints.sides import flips_by_name
from anydet_runtime.errors import UserError, first_few
from anydet_runtime.skeleton import Skeleton
from anydet_runtime.structures import LabelMap

Owners = Mapping[str, Collection[str]]  # the names of each class's points; it may have none


def _flips(names: Sequence[str], parts: Iterable[Skeleton]) -> tuple[int, ...] | None:
    """The pairs that the parts know and agree on, or else those of the names."""
    counterparts, numbers = defaultdict(set), {name: n for n, name in enumerate(names)}
    for part in parts:
        for name, other in zip(part.names, part.flips or (), strict=False):
            counterparts[name].add(part.names[other])
    if all(len(counterparts[name]) == 1 and counterparts[name] <= numbers.keys() for name in names):
        return tuple(numbers[counterparts[name].pop()] for name in names)
    return flips_by_name(names)


def merged(parts: Sequence[Skeleton], owners: Owners) -> Skeleton | None:
    """The points of `parts` that some class has, in the order in which they first come."""
    owned = set[str]().union(*owners.values())
    names = tuple(dict.fromkeys(name for part in parts for name in part.names if name in owned))
    if not names:
        return None
    numbers = {name: n for n, name in enumerate(names)}
    ends = ((part.names[a], part.names[b]) for part in parts for a, b in part.edges)
    edges = dict.fromkeys((numbers[a], numbers[b]) for a, b in ends if {a, b} <= owned)
    skeleton = Skeleton(names, _flips(names, parts), tuple(edges))
    if all(len(own) == len(names) for own in owners.values()):
        return skeleton
    points = {name: tuple(sorted(numbers[n] for n in own)) for name, own in owners.items() if own}
    return replace(skeleton, class_points=tuple(sorted(points.items())))


def _owners(classes: LabelMap) -> dict[str, list[str]]:
    if not (skeleton := classes.skeleton):
        return {name: [] for name in classes.names}
    return {name: [skeleton.names[n] for n in skeleton.points_of(name)] for name in classes.names}


def renamed_skeleton(classes: LabelMap, new_names: Mapping[str, str]) -> Skeleton | None:
    """The skeleton for classes that are renamed or merged. Those without a new name have gone."""
    if not classes.skeleton or classes.skeleton.class_points is None:
        return classes.skeleton
    owners = defaultdict(set)
    for name, own in _owners(classes).items():
        if name in new_names:
            owners[new_names[name]].update(own)
    return merged([classes.skeleton], owners)


def _can_match(ours: list[str], theirs: list[str]) -> bool:
    """Some named points may be missing on one side. Numbers mean nothing unless they all agree."""
    fewer, more = sorted((set(ours), set(theirs)), key=len)
    return fewer == more or (fewer < more and fewer != set(numbered(len(fewer))))


def shared_skeleton(sets: Sequence[tuple[object, LabelMap]]) -> Skeleton | None:
    """The skeleton for label sets or splits, each given with its name for messages."""
    owners: dict[str, list[str]] = {}
    places: dict[str, object] = {}
    for place, classes in sets:
        for name, own in _owners(classes).items():
            known = owners.setdefault(name, [])
            if own and known and not _can_match(known, own):
                odd = first_few(sorted(set(known) ^ set(own)), 6)
                raise UserError(
                    f"The class {name} has {len(known)} points in {places[name]} and {len(own)} in "
                    f"{place}, and only one of them has {odd}. Give both the same points."
                )
            if len(own) > len(known):
                owners[name], places[name] = own, place
    return merged([classes.skeleton for _, classes in sets if classes.skeleton], owners)
