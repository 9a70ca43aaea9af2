"""What keypoints add to each tool's files. Every point is written as a visible one."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from anydet_runtime.skeleton import VISIBLE
from anydet_runtime.structures import LabelMap

Points = Mapping[str, tuple[float, float]]  # an object's, by their names


def coco_fields(points: Points, category: Mapping[str, Any]) -> dict[str, Any]:
    """The further keys of an annotation."""
    if not (names := category.get("keypoints")):
        return {}
    flagged = ((*points[name], VISIBLE) if name in points else (0, 0, 0) for name in names)
    return {"keypoints": list(chain.from_iterable(flagged)), "num_keypoints": len(points)}


def yolo_project(classes: LabelMap) -> dict[str, Any]:
    """The further keys of data.yaml. Every line has all points, whatever its class."""
    if not (skeleton := classes.skeleton):
        return {}
    flips = {"flip_idx": list(skeleton.flips)} if skeleton.flips else {}
    names = {label: list(skeleton.names) for label in range(len(classes))}
    return {"kpt_shape": [len(skeleton), 3], **flips, "kpt_names": names}


def yolo_words(points: Points, classes: LabelMap, width: int, height: int) -> Iterator[str]:
    """What follows the box in an object's line."""
    for name in classes.point_names:
        x, y = points.get(name, (0, 0))
        yield f"{x / width:.6f} {y / height:.6f} {VISIBLE * (name in points)}"


def labelme_shapes(points: Points, group: int) -> Iterator[dict[str, Any]]:
    """A shape for each point, in its object's `group`."""
    for name, place in points.items():
        shape = {"label": name, "group_id": group, "description": "", "shape_type": "point"}
        yield shape | {"flags": {}, "points": [list(place)]}


def _cvat_template(names: list[str], edges: list[list[int]]) -> str:
    """The SVG by which CVAT defines a skeleton. Its points lie on a circle."""
    turns = 2 * np.pi * np.arange(len(names)) / len(names)
    x, y = ((50 + 40 * wave(turns)).round(2).astype(str).tolist() for wave in (np.sin, np.cos))
    parts = []
    for a, b in edges:
        nodes = {"data-type": "edge", "data-node-from": str(a), "data-node-to": str(b)}
        parts.append(Element("line", nodes, x1=x[a - 1], y1=y[a - 1], x2=x[b - 1], y2=y[b - 1]))
    for n, name in enumerate(names):
        ids = dict.fromkeys(("data-element-id", "data-node-id"), str(n + 1))
        node = {"data-type": "element node", **ids, "data-label-name": name}
        parts.append(Element("circle", node, r="1.5", cx=x[n], cy=y[n]))
    return "\n".join(tostring(part, "unicode", short_empty_elements=False) for part in parts)


def add_cvat_labels(labels: Element, category: Mapping[str, Any]) -> None:
    """If a COCO `category` has points, make its label, the last of `labels`, their skeleton."""
    if names := category.get("keypoints", []):
        SubElement(labels[-1], "type").text = "skeleton"
        SubElement(labels[-1], "svg").text = _cvat_template(names, category["skeleton"])
    for name in names:
        label = SubElement(labels, "label")
        for tag, text in (("name", name), ("type", "points"), ("parent", category["name"])):
            SubElement(label, tag).text = text


def add_cvat_skeleton(image: Element, points: Points, common: dict[str, str]) -> None:
    """`common` has the attributes of the object's box, whose group the skeleton shares."""
    skeleton = SubElement(image, "skeleton", common, z_order="0")
    for name, (x, y) in points.items():
        state = {"source": common["source"], "outside": "0", "occluded": "0"}
        SubElement(skeleton, "points", {"label": name, **state, "points": f"{x:.2f},{y:.2f}"})


def label_studio_regions(points: Points, box: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A region for each point, as a child of the region `box`."""
    kind, width, height = "keypointlabels", box["original_width"], box["original_height"]
    for n, (name, (x, y)) in enumerate(points.items()):
        value = {"x": round(100 * x / width, 4), "y": round(100 * y / height, 4), "width": 0.5}
        place = {"id": f"{box['id']}point{n}", "parentID": box["id"]}
        yield box | place | {"from_name": kind, "type": kind, "value": value | {kind: [name]}}
