"""The keypoints of YOLO's lines, and what a dataset's YAML says of them."""

from typing import Any, NamedTuple

from anydet.datasets.keypoints.collecting import Points, named_points
from anydet.datasets.keypoints.declared import check_count, declared_skeleton, numbered
from anydet_runtime.skeleton import Skeleton
from anydet_runtime.structures import Size

_NAME_KEYS = "kpt_names", "keypoint_names", "keypoints"
_MOST_EXTRA = 2  # a confidence and a track id


class PoseShape(NamedTuple):
    """`kpt_shape`."""

    points: int
    stride: int  # the values of a point: x, y and perhaps a flag


def given_shape(value: Any) -> PoseShape:
    """The YAML's `kpt_shape`, checked."""
    if not isinstance(value, list) or len(value) != 2 or int(value[1]) not in (2, 3):
        raise ValueError(f"kpt_shape is {value}, and must be [points, 2] or [points, 3]")
    check_count(int(value[0]))
    return PoseShape(*map(int, value))


def _names(keys: dict[str, Any], number: int, name: str | None) -> Any:
    """One list for all classes, or a list for each class's number or name."""
    given = next((keys[key] for key in _NAME_KEYS if keys.get(key)), None)
    if not isinstance(given, dict):
        return given if isinstance(given, list) or keys.get("kpt_names") else None
    if all(isinstance(value, str) for value in given.values()):  # each point by its number
        return [given[key] for key in sorted(given, key=int)]
    lists = {str(key): value for key, value in given.items()}
    return lists.get(str(number)) or lists.get(str(name))


def class_skeleton(keys: dict[str, Any], count: int, number: int, name: str | None) -> Skeleton:
    """The points of one class. It may name fewer than `count`, and fill its lines with zeros."""
    names, flips = _names(keys, number, name) or numbered(count), keys.get("flip_idx")
    if isinstance(names, list) and len(names) > count:
        raise ValueError(f"class {number} has {len(names)} names of points, and kpt_shape {count}")
    is_identity = isinstance(flips, list) and list(map(int, flips)) == list(range(count))
    # Roboflow writes 0, 1, 2, ... unless its user has set the pairs, and gives no names to tell by.
    if len(names) < count or (is_identity and "roboflow" in keys):
        flips = None
    return declared_skeleton(names, flips, keys.get("skeleton"), first=0)


def _has_shape(values: list[float], shape: PoseShape) -> bool:
    count, stride = shape
    extra = values[count * stride :]
    if len(values) < count * stride or len(extra) > _MOST_EXTRA:
        return False
    has_flags = len(values) == 3 * count and set(values[2::3]) <= {0, 1, 2}
    return not extra or ((len(extra) == 1 or extra[1].is_integer()) and not has_flags)


def line_points(values: list[float], shape: PoseShape, skeleton: Skeleton, size: Size) -> Points:
    """The labelled points, in pixels, among the values that follow a line's box."""
    (count, stride), (height, width) = shape, size
    if not values:
        return {}
    if not _has_shape(values, shape):
        raise ValueError(
            f"it has {len(values)} numbers after its box, and kpt_shape [{count}, {stride}] "
            f"needs {count * stride}"
        )
    names = (*skeleton.names, *numbered(count)[len(skeleton) :])
    points = named_points(names, values[: count * stride], stride)
    labelled = {name: point for name, point in points.items() if max(point[:2]) > 0}
    if any(max(point[:2]) > 10 for point in labelled.values()):
        raise ValueError("its points look like pixels, and YOLO's are fractions of the image")
    if unnamed := labelled.keys() - set(skeleton.names):
        raise ValueError(f"it has {min(unnamed)}, and its class names only {len(skeleton)} points")
    return {name: (x * width, y * height, flag) for name, (x, y, flag) in labelled.items()}
