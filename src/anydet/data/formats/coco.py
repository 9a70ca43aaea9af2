"""COCO JSON."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from anydet.data.builder import IndexBuilder, class_name
from anydet.data.findings import Problem
from anydet.data.image_finder import ImageFinder
from anydet.data.run_lengths import parse_counts
from anydet.data.text_files import read_json, read_start, reading
from anydet.data.tree import Source, Tree
from anydet.errors import UserError

_KEYS = re.compile(r'"(images|annotations|categories)"\s*:\s*\[')
_USUAL_NAMES = re.compile("instances|annotations|coco", re.IGNORECASE)
_OTHER_TASKS = re.compile("captions|keypoints|panoptic|stuff|image_info")


def _is_coco(path: Path) -> bool:
    start = read_start(path).lstrip()
    if start.startswith("[") or '"shapes"' in start or '"regions"' in start:
        return False
    # A file so named is taken even when it is broken, so that the error can name it.
    return bool(_KEYS.search(start) or _USUAL_NAMES.search(path.name))


def discover(tree: Tree) -> list[Source]:
    paths = [path for path in tree.files(".json") if _is_coco(path)]
    paths = [path for path in paths if not _OTHER_TASKS.match(path.name)] or paths
    return [tree.source(path) for path in paths]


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


def _read_categories(content: dict[str, Any], builder: IndexBuilder) -> dict[int | str, int]:
    used = {id_key(item["category_id"]) for item in content["annotations"]}
    categories = {id_key(category["id"]): category for category in content["categories"]}
    children = Counter(category.get("supercategory") for category in categories.values())
    for key, category in list(categories.items()):
        name = category["name"]
        if key not in used and children[name] > (category.get("supercategory") == name):
            builder.findings.note(Problem.PARENT_CATEGORY, str(name))
            del categories[key]
    given = {
        key: "" if c["name"] is None else class_name(c["name"]) for key, c in categories.items()
    }
    names = Counter(given.values())
    labels = {}
    for key in sorted(categories, key=lambda key: (isinstance(key, str), key)):
        name = given[key] or str(key)
        if names[name] > 1:
            name = f"{name} ({key})"
            builder.findings.note(Problem.SHARED_CLASS_NAME, name)
        labels[key] = builder.add_class(name, categories[key]["id"])
    return labels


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


def read(source: Source, images: ImageFinder, builder: IndexBuilder) -> None:
    content = read_json(source.path)
    for name in ("images", "annotations", "categories"):
        if not isinstance(content, dict) or not isinstance(content.get(name), list):
            raise UserError(
                f'{source.path} is not a COCO annotation file: it has no "{name}" list. '
                f"Set data.{images.split}.annotations to the right file."
            )
    with reading(source.path) as place:
        place.now = "a category, or an annotation's category_id"
        labels = _read_categories(content, builder)

        place.now = "the list of images"
        # In the order of their ids, because that is how COCO's scorer breaks ties.
        listed = [(id_key(image["id"]), image) for image in content["images"]]
        listed.sort(key=lambda pair: (isinstance(pair[0], str), pair[0]))
        names = [
            str(image.get("file_name") or image.get("coco_url") or key) for key, image in listed
        ]
        rows: dict[int | str, int] = {}
        for (key, image), file in zip(listed, images.find(names), strict=True):
            place.now = f"image {key}"
            if key in rows:
                raise ValueError("two images have this id, so its annotations fit either")
            height, width = (int(float(image.get(side) or 0)) for side in ("height", "width"))
            rows[key] = builder.add_image(image["id"], file, height, width)

        for position, item in enumerate(content["annotations"]):
            object_id = item.get("id", f"number {position + 1}")
            place.now = f"annotation {object_id}"
            row = rows.get(id_key(item["image_id"]))
            label = labels.get(id_key(item["category_id"]))
            if label is None:
                raise ValueError(f"category_id {item['category_id']} is not among the categories")
            if row is None:
                builder.findings.note(Problem.UNKNOWN_IMAGE, f"{source.path} ({place.now})")
                continue
            builder.add_object(
                row,
                label,
                object_id,
                item.get("bbox") or None,
                area=item.get("area") or np.nan,
                crowd=_flag(item.get("iscrowd")),
                **read_segmentation(item.get("segmentation")),
            )
