"""Label Studio's own JSON: boxes, ellipses, polygons and brush masks, in percent of the image."""

import base64
import math
from collections import defaultdict
from functools import partial
from typing import Any

from anydet.datasets.findings import Problem
from anydet.datasets.formats import ONLY_CLASS, LabelFormat, Reading, register_format
from anydet.datasets.formats.label_studio.tasks import SHAPE_KEYS, Result, annotated_tasks, exports
from anydet.datasets.formats.parsing.embedded_masks import brush_mask, png_mask
from anydet.datasets.formats.parsing.text_files import located_errors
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


def read(source: Source, reading: Reading) -> None:
    """Add the image and the regions of each annotated task."""
    builder, objects = reading.builder, []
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
            row = builder.add_image(task.id, file, *(size or reading.image_size(file)))
            objects += [(task, row, n, r, _labels(r)) for n, r in enumerate(regions, 1)]
    has_classes = any(labels and _kind(region[0]) != "keypoint" for *_, region, labels in objects)
    for task, row, number, region, labels in objects:
        with located_errors(task.path, f"region {number} of task {task.id}", task.route):
            example = f"{builder.files[row]} (region {number})"
            if not min(builder.size(row)):  # the audit reports the image
                continue
            if not (geometry := _geometry(region, builder.size(row))):
                builder.findings.note(Problem.NOT_AN_OBJECT, example)
            elif has_classes and not labels:
                builder.findings.note(Problem.UNNAMED_OBJECT, example)
            else:
                for label in labels or [ONLY_CLASS]:
                    builder.add_object(row, builder.add_class(label), number, **geometry)


discover = partial(exports, of_choices=False)
register_format(LabelFormat("label_studio", discover, read, single_file=True))
