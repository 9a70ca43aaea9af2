"""The keypoints of COCO's categories and annotations."""

from typing import Any

from anydet.datasets.builder import IndexBuilder
from anydet.datasets.findings import Problem
from anydet.datasets.keypoints.collecting import Points, named_points
from anydet.datasets.keypoints.declared import declared_skeleton, numbered


def declare_points(builder: IndexBuilder, label: int, category: dict[str, Any]) -> None:
    """Take the names, the pairs and the edges of a category's points, if it lists any."""
    if builder.points.wanted and (names := category.get("keypoints")):
        skeleton = declared_skeleton(names, category.get("flip_idx"), category.get("skeleton"))
        builder.points.declared[label] = skeleton


def _flat(item: dict[str, Any]) -> list[Any]:
    if not isinstance(values := item.get("keypoints") or [], list):
        raise TypeError("its keypoints are not a list")
    return [n for point in values for n in point] if values and type(values[0]) is list else values


def has_points(item: dict[str, Any]) -> bool:
    """Whether an annotation seems to have a labelled point. Faults do not matter here."""
    values = item.get("keypoints")
    return isinstance(values, list) and any(values)


def read_points(builder: IndexBuilder, label: int, item: dict[str, Any], example: str) -> Points:
    """An annotation's labelled points. `example` names it in findings."""
    values, declared, points = _flat(item), builder.points.declared, {}
    if any(values):
        if label not in declared and len(values) % 3 == 0:
            declared[label] = declared_skeleton(numbered(len(values) // 3))
        count = len(declared.get(label, ()))
        # With flags, a third of the points may be missing, and not a value of each.
        has_flags = len(values) % 3 == 0 and all(flag in (0, 1, 2) for flag in values[2::3])
        if len(values) != 3 * count and (len(values) != 2 * count or has_flags):
            needed = f"its category's {count} points need {3 * count}" if count else "each needs 3"
            raise ValueError(f"its keypoints have {len(values)} numbers, and {needed}")
        points = dict(named_points(declared[label].names, values, len(values) // count))
    if str(item.get("num_keypoints")).removesuffix(".0") not in ("None", str(len(points))):
        said = f"num_keypoints is {item['num_keypoints']}, and {len(points)} are labelled"
        builder.findings.note(Problem.POINT_COUNT, f"{example}: {said}")
    return points
