"""CVAT's own XML, for images and for video frames."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from anydet.datasets.builder import IndexBuilder
from anydet.datasets.findings import Problem
from anydet.datasets.formats import LabelFormat, Reading, cvat_points, register_format
from anydet.datasets.formats.parsing.loose_points import Area, Mark, Ties
from anydet.datasets.formats.parsing.sniffing import with_damaged
from anydet.datasets.formats.parsing.text_files import (
    Place,
    located_errors,
    read_start,
    read_text,
    read_xml,
)
from anydet.datasets.shapes import Parts, ellipse, recorded_size, rectangle
from anydet.datasets.tree import Source, Tree, split_named
from anydet_runtime.inputs.limits import check_pixels
from anydet_runtime.structures import Size

_START = re.compile(r"<annotations>.*<(version|meta|image|track)\b", re.DOTALL)
_SUBSET = re.compile(r'\ssubset="([^"]*)"')
_POINTS = "points", "skeleton"
_TRACK_GROUP = "track_group"  # an attribute of our own, which ties points to a box
_MAX_FRAMES = 2_000_000  # of a video, which is 18 hours at 30 a second


class _Frame(NamedTuple):
    """An image, or a frame of a video."""

    name: str
    size: Size
    shapes: list[Element]
    folder: str = ""  # of a video's frames, which each subset of a project numbers anew
    is_optional: bool = False  # it has no shapes, and may have been deleted or not exported


def discover(tree: Tree) -> list[Source]:
    """The CVAT files of a dataset."""
    sources = []
    for path in tree.files(".xml", per_folder=20):
        if _START.search(read_start(path)):
            # A project's export holds all of its subsets in one file.
            splits = set(map(split_named, set(_SUBSET.findall(read_text(path)))))
            own = [Source(split, path) for split in sorted(splits, key=str)]
            sources += own if any(splits) else [tree.source(path)]
    return with_damaged(tree, sources, ".xml")


def _video_frames(root: Element) -> Iterator[tuple[str, range, Size]]:
    """Each task's subset, frame numbers and size. A project counts on from one task to the next."""
    tasks = root.findall("meta/project/tasks/task")
    offsets: Counter[str] = Counter()
    for task in tasks or root.findall("meta/task") or root.findall("meta/job"):
        subset = (task.findtext("subset") or "default") if tasks else ""
        step = re.search(r"step\s*=\s*([1-9]\d*)", task.findtext("frame_filter") or "")
        stride, count = int(step[1]) if step else 1, int(task.findtext("size") or 0)
        if count > _MAX_FRAMES:
            raise ValueError(f"a task's {count:,} frames are past the limit of {_MAX_FRAMES:,}")
        first = offsets[subset] + int(task.findtext("start_frame") or 0)
        offsets[subset] = first + stride * count
        yield subset, range(first, offsets[subset], stride), _original_size(task, root)


def _original_size(*places: Element) -> Size:
    for place in places:
        if (size := place.find(".//original_size")) is not None:
            return recorded_size(size.findtext("height"), size.findtext("width"))
    return 0, 0


def _tracked_frames(root: Element, tracks: list[Element]) -> Iterator[_Frame]:
    """Every frame of the videos. One that no track crosses is background."""
    outlined = {
        t.get("group_id")
        for t in tracks
        if t.find("polygon") is not None or t.find("mask") is not None
    }
    in_project = root.find("meta/project/tasks/task") is not None
    shapes = defaultdict(list)
    sizes: dict[tuple[str, int], Size] = {}
    for track in tracks:
        subset = track.get("subset", "default") if in_project else ""
        for shape in track:
            if shape.get("outside") != "1":
                shape.set("label", track.attrib["label"])
                shape.set(_TRACK_GROUP, track.get("group_id", ""))
                if (group := track.get("group_id")) and group in outlined:
                    shape.set("group_id", group)
                shapes[subset, int(shape.attrib["frame"])].append(shape)
    splits = {split_named(subset) for subset, _ in shapes}
    for subset, numbers, size in _video_frames(root):
        if split_named(subset) in splits:
            sizes |= {(subset, number): size for number in numbers}
    # A frame outside every task's range takes the one size that there is, or else its image's.
    known = set(sizes.values())
    usual = (0, 0) if len(known) > 1 else _original_size(root)
    for key in sorted(sizes.keys() | shapes.keys()):
        name = f"frame_{key[1]:06d}.png"
        yield _Frame(name, sizes.get(key, usual), shapes.get(key, []), key[0], key not in shapes)


def _frames(root: Element, split: str | None) -> list[_Frame]:
    items = root.findall("image") + root.findall("track")
    if len({split_named(item.get("subset", "")) for item in items}) > 1:
        items = [item for item in items if split_named(item.get("subset", "")) == split]
    frames = [
        _Frame(
            item.attrib["name"], recorded_size(item.get("height"), item.get("width")), list(item)
        )
        for item in items
        if item.tag == "image"
    ]
    tracks = [item for item in items if item.tag == "track"]
    return [*frames, *_tracked_frames(root, tracks)] if tracks else frames


def _add_shape(parts: Parts, shape: Element) -> None:
    def numbers(*names: str) -> list[float]:
        return [float(shape.attrib[name]) for name in names]

    turn = math.radians(float(shape.get("rotation") or 0))
    if shape.tag == "box":
        x1, y1, x2, y2 = numbers("xtl", "ytl", "xbr", "ybr")
        parts.boxes.append(rectangle(x1, y1, x2, y2, turn))
    elif shape.tag == "ellipse":
        x, y, x_radius, y_radius = numbers("cx", "cy", "rx", "ry")
        parts.polygons.append(ellipse(x, y, x_radius, y_radius, turn))
    elif shape.tag == "polygon":
        points = re.split("[,;]", shape.attrib["points"].strip("; "))
        parts.polygons.append(list(map(float, points)))
    else:  # run lengths by rows, within the mask's own box
        top, left, height, width = map(int, numbers("top", "left", "height", "width"))
        check_pixels(height, width)
        runs = [int(run) for run in shape.attrib["rle"].split(",")]
        if sum(runs) != height * width or min(runs) < 0:
            raise ValueError(f"its run lengths do not add up to {width} x {height} pixels")
        is_inside = np.arange(len(runs)) % 2 == 1
        parts.add_bitmap(np.repeat(is_inside, runs).reshape(height, width), top, left)


def _group(shape: Element) -> str | None:
    group = shape.get(_TRACK_GROUP) or shape.get("group_id", "0")
    return None if group == "0" else group


class _Objects:
    """Adds the objects of a file's frames."""

    def __init__(self, builder: IndexBuilder, root: Element, frames: list[_Frame]) -> None:
        self.builder, self.ties = builder, Ties(builder)
        self.skeletons = cvat_points.skeletons(root) if builder.points.wanted else {}
        self.usual = cvat_points.usual_counts([s for frame in frames for s in frame.shapes])

    def _declare(self, class_text: str, skeleton: Element) -> int:
        label = self.builder.add_class(class_text)
        if declared := self.skeletons.get(skeleton.attrib["label"]):
            self.builder.points.declared.setdefault(label, declared)
        return label

    def _marks(self, row: int, frame: _Frame, labels: dict[Any, str], place: Place) -> list[Mark]:
        """The points for the objects of each group in `labels`, or for any that holds them.

        A skeleton without such a group is added as an object of its own.
        """
        marks = []
        for number, shape in enumerate(frame.shapes, 1):
            place.element, group = shape, _group(shape)
            example = f"{frame.name} ({shape.tag} {number})"
            if shape.tag not in _POINTS or not (points := cvat_points.shape_points(shape)):
                continue
            if cvat_points.is_uneven(shape, self.usual):
                self.builder.findings.note(Problem.UNEVEN_POINTS, example)
            elif shape.tag == "points":
                marks.append(Mark(points, group, example))
            elif group in labels:
                self._declare(labels[group], shape)
                marks.append(Mark(points, group, example))
            else:
                label = self._declare(shape.attrib["label"], shape)
                self.builder.add_object(row, label, number, keypoints=points)
        return marks

    def add(self, row: int, frame: _Frame, place: Place) -> None:
        """Add the objects of one frame."""
        builder = self.builder
        groups: dict[tuple[str, object], str | None] = {}
        objects: dict[tuple[str, object], Parts] = {}
        for number, shape in enumerate(frame.shapes, 1):
            place.element = shape
            if shape.tag in _POINTS:
                builder.points.marked.add(row)
            if shape.tag in ("box", "ellipse", "polygon", "mask"):
                group = shape.get("group_id", "0")
                key = shape.attrib["label"], number if group == "0" else f"group {group}"
                _add_shape(objects.setdefault(key, Parts(frame.size, fills_boxes=False)), shape)
                groups[key] = _group(shape)
            elif shape.tag != "tag" and not (shape.tag in _POINTS and builder.points.wanted):
                builder.findings.note(Problem.NOT_AN_OBJECT, f"{frame.name} ({shape.tag} {number})")
        labels = {group: label for (label, _), group in groups.items() if group}
        marks = self._marks(row, frame, labels, place) if builder.points.wanted else []
        place.element = None
        areas = [Area(parts.arguments(), groups[key]) for key, parts in objects.items()]
        tied = self.ties.points_of(row, areas, marks)
        for (label, object_id), area, points in zip(objects, areas, tied, strict=True):
            number = builder.add_class(label)
            builder.add_object(row, number, object_id, keypoints=points, **area.arguments)


def read(source: Source, reading: Reading) -> None:
    """Add the images or frames of a CVAT file, and their objects."""
    root, builder = read_xml(source.path), reading.builder
    with located_errors(source.path, root=root) as place:
        for label in root.iterfind("meta/*/labels/label"):
            if label.findtext("type") not in ("tag", "points", "polyline", "skeleton"):
                builder.add_class(label.findtext("name") or "")
        frames = _frames(root, source.split)
        objects = _Objects(builder, root, frames)
        paths = [f"{frame.folder}/{frame.name}".removeprefix("/") for frame in frames]
        several_subsets = len({frame.folder for frame in frames}) > 1
        for frame, path, file in zip(frames, paths, reading.images.find(paths), strict=True):
            if frame.is_optional and reading.images.tree and not Path(file).exists():
                continue
            place.now = f"image {frame.name}"
            row = builder.add_image(path if several_subsets else frame.name, file, *frame.size)
            objects.add(row, frame, place)
    objects.ties.add_boxless()


register_format(LabelFormat("cvat", discover, read, single_file=True, records_sizes=True))
