"""LabelMe: a JSON file per image, with shapes, or with a ticked flag that is its class."""

import base64
import io
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

from anydet.datasets.drafts import LABELME_STAMP, labelme_stamp
from anydet.datasets.findings import Problem
from anydet.datasets.formats import LabelFormat, Reading, register_format
from anydet.datasets.formats.parsing.embedded_masks import png_mask
from anydet.datasets.formats.parsing.loose_points import Area, Mark, Ties, flag_of
from anydet.datasets.formats.parsing.sniffing import files_per_image
from anydet.datasets.formats.parsing.text_files import Place, located_errors, read_json
from anydet.datasets.index import Index, open_file
from anydet.datasets.names import class_name
from anydet.datasets.shapes import Parts, ellipse, extent, outline_of, recorded_size
from anydet.datasets.tree import Source, Tree
from anydet_runtime.errors import UserError, first_few
from anydet_runtime.inputs.file_kinds import suffix_of
from anydet_runtime.skeleton import HIDDEN

# The picture may come first, and fill all of the file's start.
_KEYS = re.compile(r'"shapes"\s*:\s*\[|"image(Data|Path)"\s*:')
_AREAS = ("polygon", "rectangle", "rotation", "oriented_rectangle", "circle", "mask")
_NOT_OBJECTS = "_background_", "__ignore__"


def _ticked_flags(content: dict[str, Any]) -> list[str]:
    """The flags that are set on a whole image, or on a shape."""
    flags = content.get("flags") or {}
    return [n for n, on in flags.items() if str(on).lower() in ("true", "1") and n != "__ignore__"]


def _has_only_flags(files: list[Path]) -> bool:
    """Whether these files classify whole images: some have a flag set, and none has a shape."""
    flagged = False
    for path in files:
        with suppress(UserError, AttributeError):  # reading it gives the error
            if (content := read_json(path)).get("shapes"):
                return False
            flagged = flagged or bool(_ticked_flags(content))
    return flagged


def discover(tree: Tree, of_flags: bool = False) -> list[Source]:
    """The LabelMe files of a dataset, by split: with shapes, or else those that only have flags."""
    files = files_per_image(tree, ".json", _KEYS.search)
    return tree.sources(files) if _has_only_flags(files) == of_flags else []


def open_image(index: Index, row: int) -> Image.Image:
    """A label file carries its picture, which serves when the image's own file has gone."""
    if suffix_of(file := index.file(row)) != ".json":
        return open_file(index, row)
    return Image.open(io.BytesIO(base64.b64decode(read_json(Path(file))["imageData"])))


def _add_shape(parts: Parts, kind: str, shape: dict[str, Any]) -> None:
    outline = outline_of(shape["points"])
    if kind == "rectangle":  # from any corner to the opposite one, or all four
        x, y, width, height = extent(outline)
        parts.boxes.append([x, y, x + width, y, x + width, y + height, x, y + height])
    elif kind == "circle":
        radius = math.dist(outline[:2], outline[2:4])
        parts.polygons.append(ellipse(outline[0], outline[1], radius, radius))
    elif kind == "mask":
        mask = png_mask(base64.b64decode(shape["mask"]))
        parts.add_bitmap(mask, top=int(outline[1]), left=int(outline[0]))
    else:
        parts.polygons.append(outline)


def _mark(shape: dict[str, Any], label: str, example: str) -> Mark:
    """X-AnyLabeling's `difficult` stands for a hidden point."""
    if len(shape["points"]) != 1:
        raise ValueError(f"its point has {len(shape['points'])} positions")
    x, y = outline_of(shape["points"])
    hidden = shape.get("difficult") is True
    flag = HIDDEN if hidden else flag_of([*_ticked_flags(shape), shape.get("description")])
    return Mark({label: (x, y, flag)}, _group(shape), example)


def _group(shape: dict[str, Any]) -> str | None:
    return None if (group := shape.get("group_id")) in (None, "") else str(group)


def _contents(source: Source, reading: Reading) -> Iterator[tuple[Path, dict[str, Any], str]]:
    """Each LabelMe file of a source, with its content and its image's file."""
    for path, twin in zip(source.files, reading.images.twins(source.files), strict=True):
        content = read_json(path)
        if not isinstance(content, dict) or not {"shapes", "imagePath"} & set(content):
            reading.builder.findings.note(Problem.OTHER_LABELS, str(path))
            continue
        file = reading.images.choose(path, twin, str(content.get("imagePath") or ""))
        is_embedded = isinstance(content.get("imageData"), str) and not Path(file).exists()
        file = str(path) if is_embedded else file
        with suppress(AttributeError, KeyError, TypeError, ValueError):  # the reader tells of these
            if LABELME_STAMP in content and content[LABELME_STAMP] == labelme_stamp(content):
                reading.builder.findings.model_labelled.append(file)
        yield path, content, file


def _move_to(place: Place, object_id: object) -> None:
    place.now = f"shape {object_id}"
    place.route = ("shapes", object_id - 1) if isinstance(object_id, int) else ()


def read(source: Source, reading: Reading) -> None:
    """Add the image and the shapes of each LabelMe file."""
    builder, ties = reading.builder, Ties(reading.builder)
    for path, content, file in _contents(source, reading):
        with located_errors(path) as place:
            size = recorded_size(content.get("imageHeight"), content.get("imageWidth"))
            row = builder.add_image(source.name_of(path), file, *size)
            objects: dict[tuple[str, object], Parts] = {}
            groups: dict[tuple[str, object], str | None] = {}
            marks = []
            for number, shape in enumerate(content["shapes"], 1):
                place.now, place.route = f"shape {number}", ("shapes", number - 1)
                label, kind = class_name(shape["label"] or ""), shape.get("shape_type") or "polygon"
                example = f"{path} ({kind} {number}, {label})"
                if is_point := kind == "point" and label not in ("", *_NOT_OBJECTS):
                    builder.points.marked.add(row)
                if is_point and builder.points.wanted:
                    marks.append(_mark(shape, label, example))
                elif kind not in _AREAS or label in _NOT_OBJECTS:
                    builder.findings.note(Problem.NOT_AN_OBJECT, example)
                elif not label:
                    builder.findings.note(Problem.UNNAMED_OBJECT, f"{path} (shape {number})")
                else:
                    group = _group(shape)
                    key = label, number if group is None else f"group {group}"
                    groups[key] = group
                    _add_shape(objects.setdefault(key, Parts(size)), kind, shape)
            areas = []
            for (label, object_id), parts in objects.items():
                _move_to(place, object_id)
                areas.append(Area(parts.arguments(), groups[label, object_id]))
            place.now, place.route = "its points", ()
            tied = ties.points_of(row, areas, marks)
            for (label, object_id), area, points in zip(objects, areas, tied, strict=True):
                _move_to(place, object_id)
                number = builder.add_class(label)
                builder.add_object(row, number, object_id, keypoints=points, **area.arguments)
    ties.add_boxless()
    reading.images.note_unlabelled(builder)


def read_flags(source: Source, reading: Reading) -> None:
    """Add the image of each LabelMe file, with its flag."""
    for path, content, file in _contents(source, reading):
        with located_errors(path, "its flags"):
            if len(flags := _ticked_flags(content)) > 1:
                raise ValueError(
                    f"{first_few(flags)} are ticked, and a classifier learns one class per image"
                )
            reading.builder.add_classified_image(source.name_of(path), file, flags)


discover_flags = partial(discover, of_flags=True)
register_format(LabelFormat("labelme", discover, read, open_image=open_image))
register_format(
    LabelFormat("labelme_flags", discover_flags, read_flags, has_boxes=False, open_image=open_image)
)
