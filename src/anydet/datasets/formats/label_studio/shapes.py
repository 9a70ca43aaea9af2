"""Label Studio's own JSON: boxes, ellipses, polygons, masks and points, in percent of the image."""

import base64
import math
from collections import defaultdict
from functools import partial
from typing import Any

from anydet.datasets.builder import IndexBuilder
from anydet.datasets.findings import Problem
from anydet.datasets.formats import ONLY_CLASS, LabelFormat, Reading, register_format
from anydet.datasets.formats.label_studio.tasks import (
    SHAPE_KEYS,
    Result,
    Task,
    annotated_tasks,
    exports,
)
from anydet.datasets.formats.parsing.embedded_masks import brush_mask, png_mask
from anydet.datasets.formats.parsing.loose_points import Area, Mark, Ties, flag_of
from anydet.datasets.formats.parsing.text_files import located_errors
from anydet.datasets.names import class_name
from anydet.datasets.shapes import Parts, ellipse, extent, recorded_size, rectangle_from_corner
from anydet.datasets.tree import Source
from anydet_runtime.structures import Size

# Each kind of region, and the key that shows it where no type is declared, as in JSON-MIN.
_KEY_OF_KIND = {
    "videorectangle": "sequence",
    "vector": "vertices",
    "brush": "rle",
    "bitmask": "imageDataURL",
    "polygon": "points",
    "ellipse": "radiusX",
    "rectangle": "height",
    "keypoint": "x",
}


def _regions(results: list[Result]) -> list[list[Result]]:
    """The results of each region: one for its shape, and perhaps more for labels and choices."""
    regions = defaultdict(list)
    for number, result in enumerate(results):
        if not SHAPE_KEYS.isdisjoint(result.get("value", ())):
            regions[result.get("id") or number].append(result)
    # Imported predictions may give several regions one id.
    separate = []
    for region in regions.values():
        tags = [result.get("from_name") for result in region]
        separate += [region] if len(set(tags)) == len(tags) else [[result] for result in region]
    return separate


def _labels(region: list[Result]) -> list[str]:
    values = [pair for result in region for pair in result["value"].items()]
    labels = [name for key, names in values if key.endswith("labels") for name in names or ()]
    labels = labels or [name for key, names in values if key == "choices" for name in names][:1]
    return list(dict.fromkeys(label for label in labels if label not in (None, "")))


def _kind(result: Result) -> str | None:
    """The tag that drew a region. Its declared type decides, whatever else its value holds."""
    value = result["value"]
    for name in (str(result.get("type")), *(key for key in value if key.endswith("labels"))):
        if (kind := name.lower().removesuffix("labels")) in _KEY_OF_KIND:
            return kind
    return next((kind for kind, key in _KEY_OF_KIND.items() if key in value), None)


def _geometry(region: list[Result], size: Size) -> dict[str, Any] | None:
    # A shape's own result may come after that of its labels, whose type is just "labels".
    result = max(region, key=lambda each: str(each.get("type")).lower() in _KEY_OF_KIND)
    kind, value, (height, width) = _kind(result), result["value"], size

    def pixels(x: Any, y: Any) -> tuple[float, float]:
        return float(x) * width / 100, float(y) * height / 100

    if kind in ("videorectangle", "vector"):
        raise ValueError("it is a video track or a vector, which is read only from a COCO export")
    if kind in ("brush", "bitmask"):
        parts = Parts(size)
        if kind == "brush":
            parts.add_bitmap(brush_mask(value["rle"], height, width), 0, 0)
        else:
            data = base64.b64decode(value["imageDataURL"].partition(",")[2])
            parts.add_bitmap(png_mask(data), 0, 0)
        return parts.arguments()
    if kind == "polygon":
        return {"polygons": [[number for x, y in value["points"] for number in pixels(x, y)]]}
    if kind not in ("ellipse", "rectangle"):
        return None
    turn, start = math.radians(float(value.get("rotation") or 0)), pixels(value["x"], value["y"])
    if kind == "ellipse":
        return {"polygons": [ellipse(*start, *pixels(value["radiusX"], value["radiusY"]), turn)]}
    sides = pixels(value["width"], value["height"])
    return {"box": extent(rectangle_from_corner(*start, *sides, turn))}


def _links(results: list[Result]) -> dict[object, list[object]]:
    """The ids of the regions that each is tied to: its parent, and then its relations."""
    links: dict[object, list[object]] = defaultdict(list)
    for result in results:
        if parent := result.get("parentID") or result.get("parent_id"):
            links[result.get("id")].insert(0, parent)
        if result.get("type") == "relation":
            links[result.get("from_id")].append(result.get("to_id"))
            links[result.get("to_id")].append(result.get("from_id"))
    return links


def _owner(start: object, links: dict[object, list[object]], areas: set[object]) -> Any:
    """The nearest area that a point is tied to, perhaps by way of other points."""
    queue, seen = [start], {start}
    for each in queue:
        if each in areas and each is not None:
            return each
        queue += (new := [other for other in links.get(each, ()) if other not in seen])
        seen.update(new)
    return None


def _point(region: list[Result], size: Size) -> tuple[float, float, int]:
    value, (height, width) = region[0]["value"], size
    flag = flag_of(choice for result in region for choice in result["value"].get("choices") or ())
    return float(value["x"]) * width / 100, float(value["y"]) * height / 100, flag


def _add_task(ties: Ties, builder: IndexBuilder, task: Task, row: int, has_classes: bool) -> None:
    objects, points, size = [], [], builder.size(row)
    with located_errors(task.path, f"task {task.id}", task.route) as place:
        for number, region in enumerate(_regions(task.results or []), 1):
            place.now = f"region {number} of task {task.id}"
            example, labels = f"{builder.files[row]} (region {number})", _labels(region)
            if geometry := _geometry(region, size):
                if has_classes and not labels:
                    builder.findings.note(Problem.UNNAMED_OBJECT, example)
                else:
                    objects.append((number, labels, Area(geometry, region[0].get("id"))))
                continue
            if is_point := any(_kind(result) == "keypoint" for result in region):
                builder.points.marked.add(row)
            if not (is_point and builder.points.wanted):
                builder.findings.note(Problem.NOT_AN_OBJECT, example)
            elif labels:
                named = {class_name(labels[0]): _point(region, size)}
                points.append(Mark(named, region[0].get("id"), example))
            else:
                builder.findings.note(Problem.STRAY_POINTS, example)
        place.now, areas = f"task {task.id}", [area for *_, area in objects]
        if points:
            links, ids = _links(task.results or []), set[object](area.group for area in areas)
            points = [mark._replace(group=_owner(mark.group, links, ids)) for mark in points]
        tied = ties.points_of(row, areas, points)
        for (number, labels, area), own in zip(objects, tied, strict=True):
            place.now = f"region {number} of task {task.id}"
            for label in map(builder.add_class, labels or [ONLY_CLASS]):
                builder.add_object(row, label, number, keypoints=own, **area.arguments)


def read(source: Source, reading: Reading) -> None:
    """Add the image and the regions of each annotated task."""
    builder, rows, has_classes = reading.builder, [], False
    for task, file in annotated_tasks(source, reading):
        with located_errors(task.path, f"task {task.id}", task.route):
            regions = _regions(task.results or [])
            sizes = (
                recorded_size(result.get("original_height"), result.get("original_width"))
                for region in regions
                for result in region
            )
            # It records 1 x 1 when the image had not loaded yet.
            size = next((size for size in sizes if min(size) > 1), None)
            rows.append(
                (task, builder.add_image(task.id, file, *(size or reading.image_size(file))))
            )
            has_classes |= any(_labels(r) and _kind(r[0]) != "keypoint" for r in regions)
    ties = Ties(builder)
    for task, row in rows:
        if min(builder.size(row)):  # or else the audit reports the image
            _add_task(ties, builder, task, row, has_classes)
    ties.add_boxless()


discover = partial(exports, of_choices=False)
register_format(LabelFormat("label_studio", discover, read, single_file=True))
