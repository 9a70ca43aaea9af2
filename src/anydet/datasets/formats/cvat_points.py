"""CVAT's skeletons, and its shapes of points."""

import re
from collections import Counter, defaultdict
from xml.etree.ElementTree import Element

from anydet.datasets.keypoints.collecting import Points
from anydet.datasets.keypoints.declared import declared_skeleton
from anydet.datasets.names import class_name
from anydet_runtime.skeleton import HIDDEN, VISIBLE, Skeleton

_TAG = re.compile(r"<(?:line|circle)\b([^<>]*)>")
_ATTRIBUTE = re.compile(r'data-([\w-]{1,20})="([^"]*)"')


def _edges(svg: str, names: list[str]) -> list[tuple[object, object]]:
    """A skeleton's drawing has a circle for each point, and lines between the circles' ids."""
    tags = [dict(_ATTRIBUTE.findall(tag)) for tag in _TAG.findall(svg)]
    nodes = {str(n): name for n, name in enumerate(names, 1)}
    nodes |= {t["node-id"]: t["label-name"] for t in tags if {"node-id", "label-name"} <= set(t)}
    lines = (tag for tag in tags if "node-from" in tag)
    return [(nodes.get(tag["node-from"]), nodes.get(tag.get("node-to", ""))) for tag in lines]


def skeletons(root: Element) -> dict[str, Skeleton]:
    """The skeleton of each label that has one. Its points are labels too, with it as parent."""
    labels, points = root.findall("meta/*/labels/label"), defaultdict(list)
    for label in labels:
        points[label.findtext("parent")].append(class_name(label.findtext("name") or ""))
    return {
        name: declared_skeleton(points[name], edges=_edges(label.findtext("svg", ""), points[name]))
        for label in labels
        if label.findtext("type") == "skeleton" and points[name := label.findtext("name", "")]
    }


def _count(shape: Element) -> int:
    return shape.get("points", "").count(",")


def usual_counts(shapes: list[Element]) -> dict[str | None, int]:
    """How many points most shapes of each label have. Only their order tells them apart."""
    counts = Counter((s.get("label"), _count(s)) for s in shapes if s.tag == "points")
    return {label: count for (label, count), _ in reversed(counts.most_common())}


def is_uneven(shape: Element, usual: dict[str | None, int]) -> bool:
    """Whether a shape has another number of points than most of its label."""
    return shape.tag == "points" and _count(shape) != usual[shape.get("label")]


def shape_points(shape: Element) -> Points:
    """The labelled points of a `skeleton` or of `points`. Several of one label are numbered."""
    points = {}
    for part in shape.findall("points") if shape.tag == "skeleton" else [shape]:
        if part.get("outside") == "1":
            continue
        name, pairs = class_name(part.attrib["label"]), part.attrib["points"].strip("; ").split(";")
        flag = HIDDEN if "1" in (part.get("occluded"), shape.get("occluded")) else VISIBLE
        for n, (x, y) in enumerate(pair.split(",") for pair in pairs):
            points[name if len(pairs) == 1 else f"{name}_{n}"] = float(x), float(y), flag
    return points
