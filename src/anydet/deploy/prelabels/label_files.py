"""Predictions in the formats that labelling tools import. Images are under `images/`."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal, NamedTuple
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np
import yaml

from anydet.datasets.drafts import LABELME_STAMP, labelme_stamp
from anydet.datasets.formats.coco_writing import coco_categories
from anydet.deploy.prelabels import point_labels
from anydet.evaluation.outlines import as_one_polygon
from anydet.storage.atomic import write_text
from anydet.storage.outputs import write_json
from anydet_runtime.structures import LabelMap

Tool = Literal["coco", "yolo", "labelme", "cvat", "label_studio"]


class Shape(NamedTuple):
    """One object, or a classifier's answer, which has no box."""

    label: int
    score: float | None  # None for what no model has drawn
    box: list[float] | None = None  # x, y, width, height
    parts: tuple[np.ndarray, ...] = ()  # of its outline, each [n, 2]
    area: float = 0.0
    points: point_labels.Points = MappingProxyType({})


class Labelled(NamedTuple):
    """An image that has been copied, with its shapes."""

    name: str  # its path within `images/`
    width: int
    height: int
    shapes: list[Shape]
    predicted: bool = True  # or else the objects are given, and a model has drawn masks at most


def _corners(box: list[float]) -> list[float]:
    return [round(value, 2) for value in (box[0], box[1], box[0] + box[2], box[1] + box[3])]


def write_coco(folder: Path, images: Iterable[Labelled], classes: LabelMap) -> None:
    """One file, where CVAT looks for it. Tools want ids from 1, so others are replaced."""
    if not all(isinstance(each, int) and each > 0 for each in classes.ids):
        classes = replace(classes, ids=tuple(range(1, len(classes) + 1)))
    categories = [each | {"supercategory": ""} for each in coco_categories(classes)]
    listed, annotations = [], list[dict[str, Any]]()
    for number, (name, width, height, shapes, _) in enumerate(images, 1):
        listed.append({"id": number, "file_name": name, "width": width, "height": height})
        for shape in shapes:
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": number,
                    "category_id": classes.ids[shape.label],
                    "bbox": shape.box,
                    "area": shape.area,
                    "iscrowd": 0,
                    "segmentation": [part.round(2).ravel().tolist() for part in shape.parts],
                    **point_labels.coco_fields(shape.points, categories[shape.label]),
                }
            )
    kind = "person_keypoints" if classes.skeleton else "instances"
    content = {"images": listed, "annotations": annotations, "categories": categories}
    write_json(
        folder / f"annotations/{kind}_default.json",
        {"info": {}, "licenses": [], **content},
        indent=None,
    )


def write_yolo_project(folder: Path, places: dict[str, str], classes: LabelMap) -> None:
    """data.yaml, with the folder of each split's images."""
    project = {
        **places,
        "names": dict(enumerate(classes.names)),
        **point_labels.yolo_project(classes),
    }
    write_text(folder / "data.yaml", yaml.safe_dump(project, allow_unicode=True, sort_keys=False))


def write_yolo(folder: Path, images: Iterable[Labelled], classes: LabelMap) -> None:
    """data.yaml, classes.txt, and a text file for each image under `labels/`."""
    write_yolo_project(folder, {"train": "images", "val": "images"}, classes)
    write_text(folder / "classes.txt", "".join(f"{name}\n" for name in classes.names))
    for name, width, height, shapes, _ in images:
        lines = []
        for shape in shapes:
            corner, sides = np.reshape(shape.box or [], (2, 2))
            points = (
                as_one_polygon(list(shape.parts)) if shape.parts else (corner + sides / 2, sides)
            )
            shares = np.divide(points, (width, height)).clip(0, 1).ravel()
            words = [str(shape.label), *(f"{share:.6f}" for share in shares)]
            words += point_labels.yolo_words(shape.points, classes, width, height)
            lines.append(" ".join(words) + "\n")
        write_text((folder / "labels" / name).with_suffix(".txt"), "".join(lines))


def write_labelme(folder: Path, images: Iterable[Labelled], classes: LabelMap) -> None:
    """A JSON file beside each image. The parts of one object share a group."""
    for name, width, height, shapes, predicted in images:
        drawn, flags = [], {}
        origin = "predicted" if predicted else "a model-labelled mask"
        for number, shape in enumerate(shapes, 1):
            if shape.box is None:
                flags = {each: n == shape.label for n, each in enumerate(classes.names)}
                continue
            common: dict[str, Any] = {
                "label": classes.names[shape.label],
                "group_id": number if len(shape.parts) > 1 or shape.points else None,
                "description": ""
                if shape.score is None
                else f"{origin} with a score of {shape.score:.2f}",
                "shape_type": "polygon" if shape.parts else "rectangle",
                "flags": {},
            }
            outlines = shape.parts or (np.reshape(_corners(shape.box), (2, 2)),)
            drawn += [common | {"points": points.round(2).tolist()} for points in outlines]
            drawn += point_labels.labelme_shapes(shape.points, number)
        path = folder / "images" / name
        content = {"version": "5.0.0", "flags": flags, "shapes": drawn, "imagePath": path.name}
        image = {"imageData": None, "imageHeight": height, "imageWidth": width}
        stamp = {LABELME_STAMP: labelme_stamp(content)} if predicted else {}
        write_json(path.with_suffix(".json"), content | image | stamp)


def _write_xml(path: Path, root: Element, start: str = "") -> None:
    indent(root)
    # XML has no way to write a control character, which a file's name can hold.
    write_text(path, start + re.sub(r"[\0-\b\v\f\x0e-\x1f]", "_", tostring(root, "unicode")) + "\n")


def write_cvat(folder: Path, images: Iterable[Labelled], classes: LabelMap) -> None:
    """annotations.xml as "CVAT for images 1.1"."""
    root = Element("annotations")
    SubElement(root, "version").text = "1.1"
    labels = SubElement(SubElement(SubElement(root, "meta"), "task"), "labels")
    for category in coco_categories(classes):
        SubElement(SubElement(labels, "label"), "name").text = category["name"]
        point_labels.add_cvat_labels(labels, category)
    for number, (name, width, height, shapes, _) in enumerate(sorted(images, key=lambda x: x.name)):
        sides = {"width": str(width), "height": str(height)}
        image = SubElement(root, "image", sides, id=str(number), name=name)
        for group, shape in enumerate(shapes, 1):
            source = "manual" if shape.score is None else "auto"
            common = {"label": classes.names[shape.label], "source": source, "occluded": "0"}
            if len(shape.parts) > 1 or shape.points:
                common["group_id"] = str(group)
            for part in shape.parts:
                points = ";".join(f"{x:.2f},{y:.2f}" for x, y in part.tolist())
                SubElement(image, "polygon", common, points=points, z_order="0")
            if shape.box and not shape.parts:
                corners = zip(
                    ("xtl", "ytl", "xbr", "ybr"), map(str, _corners(shape.box)), strict=True
                )
                SubElement(image, "box", common | dict(corners), z_order="0")
            if shape.points:
                point_labels.add_cvat_skeleton(image, shape.points, common)
    _write_xml(folder / "annotations.xml", root, '<?xml version="1.0" encoding="utf-8"?>\n')


def _regions(image: Labelled, names: tuple[str, ...]) -> Iterator[dict[str, Any]]:
    percent = 100 / np.array([image.width, image.height])
    for number, shape in enumerate(image.shapes):
        value: dict[str, Any] = {}
        if shape.parts:
            points = (as_one_polygon(list(shape.parts)) * percent).clip(0, 100)
            kind, value = "polygonlabels", {"points": points.round(4).tolist(), "closed": True}
        elif shape.box:
            box = (np.tile(percent, 2) * shape.box).clip(0, 100).round(4).tolist()
            kind, value = (
                "rectanglelabels",
                dict(zip(("x", "y", "width", "height"), box, strict=True)),
            )
        else:
            kind = "choices"
        region = {
            "id": f"region{number}",
            "from_name": kind,
            "to_name": "image",
            "type": kind,
            "original_width": image.width,
            "original_height": image.height,
            "image_rotation": 0,
            **({} if shape.score is None else {"score": shape.score}),
            "value": value | {kind: [names[shape.label]]},
        }
        yield region
        yield from point_labels.label_studio_regions(shape.points, region)


def write_label_studio(folder: Path, images: Iterable[Labelled], classes: LabelMap) -> None:
    """tasks.json, in the order given; and the interface that its tasks are for."""
    tasks, kinds = [], set[str]()
    for image in images:
        regions = list(_regions(image, classes.names))
        kinds.update(region["type"] for region in regions)
        address = f"/data/local-files/?d=images/{quote(os.fsencode(image.name))}"
        prediction = {"model_version": "anydet", "result": regions}
        labels = (
            {"predictions": [prediction]}
            if image.predicted
            else {"annotations": [{"result": regions}]}
        )
        tasks.append({"data": {"image": address}, **labels})
    if classes.skeleton:  # even where nothing was found
        kinds |= {"rectanglelabels", "keypointlabels"}
    write_text(folder / "tasks.json", json.dumps(tasks))
    view = Element("View")
    SubElement(view, "Image", name="image", value="$image", zoom="true")
    for tag in ("PolygonLabels", "RectangleLabels", "KeyPointLabels", "Choices"):
        if tag.lower() in (kinds or {"rectanglelabels"}):
            control = SubElement(view, tag, name=tag.lower(), toName="image")
            for name in classes.point_names if tag == "KeyPointLabels" else classes.names:
                SubElement(control, "Choice" if tag == "Choices" else "Label", value=name)
    _write_xml(folder / "interface.html", view)


WRITERS: dict[str, Callable[[Path, Iterable[Labelled], LabelMap], None]] = {
    "coco": write_coco,
    "yolo": write_yolo,
    "labelme": write_labelme,
    "cvat": write_cvat,
    "label_studio": write_label_studio,
}
