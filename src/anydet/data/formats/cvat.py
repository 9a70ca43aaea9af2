"""CVAT's own XML, for images and for video frames."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from anydet.data.audit.findings import Problem
from anydet.data.builder import IndexBuilder
from anydet.data.discovery.tree import Source, Tree, split_named
from anydet.data.formats import LabelFormat, Reading, register_format
from anydet.data.formats.text_files import located_errors, read_start, read_text, read_xml
from anydet.data.limits import check_pixels
from anydet.data.shapes import Parts, ellipse, rectangle
from anydet.data.transforms.canvases import Size

Frame = tuple[str, Size, list[Element]]


def _splits_in(path: Path) -> set[str | None]:
    """A project's export holds all of its subsets in one file."""
    return set(map(split_named, set(re.findall(r'\ssubset="([^"]*)"', read_text(path)))))


def discover(tree: Tree) -> list[Source]:
    """The CVAT files of a dataset."""
    sources = []
    for folder, names in tree.by_folder(".xml").items():
        for path in (folder / name for name in names[:20]):
            if re.search(
                r"<annotations>.*<(version|meta|image|track)\b", read_start(path), re.DOTALL
            ):
                splits = _splits_in(path)
                own = [Source(split, path) for split in sorted(splits, key=str)]
                sources += own if any(splits) else [tree.source(path)]
    return sources


def _size(height: str | None, width: str | None) -> Size:
    return int(float(height or 0)), int(float(width or 0))


def _frames(root: Element, split: str | None) -> Iterator[Frame]:
    items = root.findall("image") + root.findall("track")
    if len({split_named(item.get("subset", "")) for item in items}) > 1:
        items = [item for item in items if split_named(item.get("subset", "")) == split]
    by_frame = defaultdict(list)
    for item in items:
        if item.tag == "image":
            yield item.attrib["name"], _size(item.get("height"), item.get("width")), list(item)
            continue
        for shape in item:
            if shape.get("outside") != "1":
                shape.set("label", item.attrib["label"])
                by_frame[int(shape.attrib["frame"])].append(shape)
    size = _size(*(root.findtext(f".//original_size/{side}") for side in ("height", "width")))
    for frame, shapes in sorted(by_frame.items()):
        yield f"frame_{frame:06d}.png", size, shapes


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
        parts.polygons.append(
            [float(n) for n in re.split("[,;]", shape.attrib["points"].strip("; "))]
        )
    else:  # run lengths by rows, within the mask's own box
        top, left, height, width = map(int, numbers("top", "left", "height", "width"))
        check_pixels(height, width)
        runs = [int(run) for run in shape.attrib["rle"].split(",")]
        if sum(runs) != height * width or min(runs) < 0:
            raise ValueError(f"its run lengths do not add up to {width} x {height} pixels")
        parts.add_bitmap(
            np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width), top, left
        )


def _add_objects(builder: IndexBuilder, row: int, frame: Frame) -> None:
    name, size, shapes = frame
    objects: dict[tuple[str, object], Parts] = {}
    for number, shape in enumerate(shapes, 1):
        if shape.tag in ("box", "ellipse", "polygon", "mask"):
            group = shape.get("group_id", "0")
            key = shape.attrib["label"], number if group == "0" else f"group {group}"
            _add_shape(objects.setdefault(key, Parts(size)), shape)
        elif shape.tag != "tag":
            builder.findings.note(Problem.NOT_AN_OBJECT, f"{name} ({shape.tag} {number})")
    for (label, object_id), parts in objects.items():
        builder.add_object(row, builder.add_class(label), object_id, **parts.arguments())


def read(source: Source, reading: Reading) -> None:
    """Add the images or frames of a CVAT file, and their objects."""
    root, builder = read_xml(source.path), reading.builder
    with located_errors(source.path) as place:
        for label in root.iterfind("meta/*/labels/label"):
            if label.findtext("type") not in ("tag", "points", "polyline", "skeleton"):
                builder.add_class(label.findtext("name") or "")
        frames = list(_frames(root, source.split))
        for frame, file in zip(frames, reading.images.find([f[0] for f in frames]), strict=True):
            place.now = f"image {frame[0]}"
            _add_objects(builder, builder.add_image(frame[0], file, *frame[1]), frame)


CVAT = register_format(LabelFormat("cvat", discover, read, single_file=True, records_sizes=True))
