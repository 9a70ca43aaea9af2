"""COCO JSON."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from anydet.datasets.builder import IndexBuilder, id_order
from anydet.datasets.findings import Problem
from anydet.datasets.formats import ONLY_CLASS, LabelFormat, Reading, register_format
from anydet.datasets.formats.coco_files import discover
from anydet.datasets.formats.coco_keypoints import declare_points, has_points, read_points
from anydet.datasets.formats.coco_writing import ALL_ALIKE, DIFFICULT, MODEL_MASK
from anydet.datasets.formats.parsing.text_files import (
    MALFORMED,
    Place,
    located_errors,
    read_json_with_long_list,
)
from anydet.datasets.formats.parsing.upright_labels import labelled_upright
from anydet.datasets.shapes import recorded_size, turned_box
from anydet.datasets.tree import Source
from anydet_runtime.errors import UserError
from anydet_runtime.outputs.run_lengths import parse_counts

_CHUNK = 2000


def id_key(value: object) -> int | str:
    """Make 7, 7.0 and "7" one key, since files mix them."""
    if type(value) is int:
        return value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if not isinstance(value, str):
        raise ValueError(f"{value!r} is not an id")
    return int(value) if re.fullmatch(r"0|-?[1-9][0-9]{0,30}", value) else value


def _flag(value: object) -> bool:
    return bool(value) and str(value).lower() not in ("0", "false")


def _read_categories(
    content: dict[str, Any], builder: IndexBuilder, place: Place
) -> dict[int | str, int]:
    items = content["annotations"]
    used = cache(lambda: {id_key(item["category_id"]) for item in items if "category_id" in item})
    categories = {id_key(category["id"]): category for category in content["categories"]}
    children = Counter(category.get("supercategory") for category in categories.values())
    for key, category in list(categories.items()):
        name = category["name"]
        is_parent = children[name] > (category.get("supercategory") == name)
        if is_parent and key not in used():
            builder.findings.note(Problem.PARENT_CATEGORY, str(name))
            del categories[key]
    labels = builder.add_categories({c["id"]: c["name"] for c in categories.values()})
    for category in categories.values():
        place.now = f"category {category['name']}"
        declare_points(builder, labels[category["id"]], category)
    return {id_key(category): label for category, label in labels.items()}


def read_segmentation(value: Any) -> dict[str, Any]:
    """Turn a `segmentation` field into arguments of `IndexBuilder.add_object`."""
    if not value:
        return {}
    if isinstance(value, dict):
        height, width = map(int, value["size"])
        return {"runs": (parse_counts(value["counts"]), (height, width))}
    if not isinstance(value, list):
        raise ValueError("its segmentation is neither polygons nor run lengths")
    if not isinstance(value[0], list):  # one part, without the list around it
        return {"polygons": [value]}
    if value[0] and isinstance(value[0][0], list):  # parts of [x, y] pairs
        return {"polygons": [[number for point in part for number in point] for part in value]}
    return {"polygons": value}


def _box_ends(content: dict[str, Any]) -> Iterator[tuple[int | str, float, float]]:
    """Each box's image id, right edge and bottom edge."""
    for item in content["annotations"]:
        with suppress(*MALFORMED):  # it is reported when it is added
            x, y, width, height = map(float, item["bbox"])
            yield id_key(item["image_id"]), x + width, y + height


def _rotation(item: dict[str, Any]) -> float:
    """CVAT's export has the box before it was turned, and the degrees among its attributes."""
    attributes = item.get("attributes")
    if isinstance(attributes, dict) and (degrees := attributes.get("rotation")):
        with suppress(ValueError):  # a user's own attribute of that name
            return float(str(degrees))
    return 0


def _read_images(
    content: dict[str, Any], reading: Reading, place: Place
) -> dict[int | str, int | None]:
    """Return the row of each image id; None for one that stands for several images."""
    builder, entries = reading.builder, defaultdict(list)
    for image in content["images"]:
        entries[id_key(image["id"])].append(image)
    # In the order of their ids, because that is how COCO's scorer breaks ties.
    keys = sorted(entries, key=id_order)
    names = [
        [str(i.get("file_name") or i.get("coco_url") or key) for i in entries[key]] for key in keys
    ]
    rows: dict[int | str, int | None] = dict.fromkeys(keys)
    files, sizes = reading.images.find([own[0] for own in names]), []
    for key in keys:
        place.now, image = f"image {key}", entries[key][0]
        sizes.append(recorded_size(image.get("height"), image.get("width")))
    upright = set()
    if reading.images.tree and reading.settings.exif != "ignore":
        images = dict(zip(keys, zip(files, sizes, strict=True), strict=True))
        info = content.get("info")
        is_label_studio = isinstance(info, dict) and info.get("contributor") == "Label Studio"
        upright = labelled_upright(images, _box_ends(content), likely=is_label_studio)
    for key, own, file, (height, width) in zip(keys, names, files, sizes, strict=True):
        place.now, image = f"image {key}", entries[key][0]
        if len(set(own)) > 1:  # its annotations would fit either
            builder.findings.note(Problem.SHARED_IMAGE_ID, *(f"{name} (id {key})" for name in own))
            continue
        builder.findings.note(Problem.REPEATED_IMAGE, *own[1:])
        if key in upright:
            height, width = width, height
            builder.findings.note(Problem.UPRIGHT_LABELS, file)
        rows[key] = builder.add_image(image["id"], file, height, width)
    return rows


@dataclass
class _Objects:
    """Adds a COCO file's annotations to an index."""

    path: Path
    builder: IndexBuilder
    rows: dict[int | str, Any]
    labels: dict[int | str, int]
    seen: set[str] = field(default_factory=set)

    def add_plain(self, items: list[dict[str, Any]]) -> None:
        """The fast route for regular annotations. It raises at any other, with nothing added."""
        ids = [str(item["id"]) for item in items]
        if len(set(ids)) < len(ids) or not self.seen.isdisjoint(ids):
            raise ValueError("an id is repeated")
        if any(_rotation(item) for item in items if "attributes" in item):
            raise ValueError("a box is turned")
        if any(MODEL_MASK in item or DIFFICULT in item for item in items):
            raise ValueError("an object is marked")
        posed = [item for item in items if "keypoints" in item]
        if posed and self.builder.points.wanted:
            raise ValueError("an object has points")
        self.builder.add_plain_objects(
            [int(self.rows[item["image_id"]]) for item in items],
            [self.labels[item["category_id"]] for item in items],
            ids,
            [item["bbox"] for item in items],
            [item.get("segmentation") or () for item in items],
            [item.get("area") or np.nan for item in items],
            [_flag(item.get("iscrowd")) for item in items],
        )
        self.seen.update(ids)
        self.builder.points.marked.update(self.rows[i["image_id"]] for i in posed if has_points(i))

    def _label(self, item: dict[str, Any]) -> int | None:
        if (category := item.get("category_id")) is None:  # as VIA exports regions without a class
            if not self.labels:
                return self.builder.add_class(ONLY_CLASS, 1)
            return next(iter(self.labels.values())) if len(self.labels) == 1 else None
        if id_key(category) not in self.labels:
            raise ValueError(f"category_id {category} is not among the categories")
        return self.labels[id_key(category)]

    def add(self, item: dict[str, Any], object_id: str) -> None:
        """The careful route, for one annotation."""
        row, findings = self.rows.get(image_id := id_key(item["image_id"])), self.builder.findings
        label, box = self._label(item), item.get("bbox") or None
        if row is None:
            if image_id not in self.rows:
                findings.note(Problem.UNKNOWN_IMAGE, f"{self.path} (annotation {object_id})")
            return
        example = f"{self.builder.files[row]} (annotation {object_id})"
        shape, points = read_segmentation(item.get("segmentation")), None
        if has_points(item):
            self.builder.points.marked.add(row)
        if label is not None and self.builder.points.wanted:
            points = read_points(self.builder, label, item, example)
        has_extent = box or points or "runs" in shape or any(shape.get("polygons", ()))
        if item.get("keypoints") and not has_extent:
            findings.note(Problem.NOT_AN_OBJECT, example)
            return
        if label is None:
            findings.note(Problem.UNNAMED_OBJECT, example)
            return
        if box and not shape and (degrees := _rotation(item)):
            box = turned_box(box, degrees)
        if object_id in self.seen:
            findings.note(Problem.SHARED_OBJECT_ID, example)
        self.seen.add(object_id)
        self.builder.add_object(
            row,
            label,
            object_id,
            box,
            keypoints=points,
            area=item.get("area") or np.nan,
            crowd=_flag(item.get("iscrowd")),
            difficult=_flag(item.get(DIFFICULT)),
            model_mask=bool(shape) and _flag(item.get(MODEL_MASK)),
            **shape,
        )


def read(source: Source, reading: Reading) -> None:
    """Add the images and objects of a COCO file."""
    content, builder = read_json_with_long_list(source.path, "annotations"), reading.builder
    builder.plain_boxes = True
    for name in ("images", "annotations", "categories"):
        if not isinstance(content, dict) or not isinstance(content.get(name), Sequence):
            raise UserError(
                f'{source.path} is not a COCO annotation file: it has no "{name}" list. '
                f"Set data.{reading.images.split}.annotations to the right file."
            )
    if isinstance(info := content.get("info"), dict) and info.get(ALL_ALIKE):
        builder.findings.note(Problem.ALL_ALIKE, str(source.path), count=len(content["images"]))
    with located_errors(source.path, "a category, or an annotation's category_id") as place:
        labels = _read_categories(content, builder, place)
        place.now = "the list of images"
        objects = _Objects(source.path, builder, _read_images(content, reading, place), labels)
        for start in range(0, len(content["annotations"]), _CHUNK):
            items = content["annotations"][start : start + _CHUNK]
            try:
                objects.add_plain(items)
            except MALFORMED:
                for position, item in enumerate(items, start + 1):
                    place.now = f"annotation number {position}"
                    place.route = "annotations", position - 1
                    object_id = str(item["id"]) if "id" in item else f"number {position}"
                    place.now = f"annotation {object_id}"
                    objects.add(item, object_id)


COCO = register_format(LabelFormat("coco", discover, read, single_file=True, records_sizes=True))
