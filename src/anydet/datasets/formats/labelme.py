"""LabelMe: a JSON file per image."""

import base64
import io
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import Image

from anydet.datasets.audit.findings import Problem
from anydet.datasets.builder import class_name
from anydet.datasets.discovery.tree import Source, Tree
from anydet.datasets.formats import LabelFormat, Reading, register_format
from anydet.datasets.formats.parsing.embedded_masks import png_mask
from anydet.datasets.formats.parsing.sniffing import files_per_image
from anydet.datasets.formats.parsing.text_files import located_errors, read_json
from anydet.datasets.index import Index, open_file
from anydet.datasets.shapes import Parts, ellipse, extent
from anydet.datasets.splits.drafts import LABELME_STAMP, labelme_stamp
from anydet_runtime.errors import UserError
from anydet_runtime.inputs.file_kinds import suffix_of

# The picture may come first, and fill all of the file's start.
_KEYS = re.compile(r'"shapes"\s*:\s*\[|"image(Data|Path)"\s*:')
_AREAS = ("polygon", "rectangle", "rotation", "oriented_rectangle", "circle", "mask")


def label_files(tree: Tree) -> list[Path]:
    """The LabelMe files of a dataset."""
    return files_per_image(tree, ".json", _KEYS.search)


def ticked_flags(content: dict[str, Any]) -> list[str]:
    """The flags that are set on a whole image."""
    flags = content.get("flags") or {}
    return [n for n, on in flags.items() if str(on).lower() in ("true", "1") and n != "__ignore__"]


def has_only_flags(files: list[Path]) -> bool:
    """Whether these files classify whole images: some have a flag set, and none has a shape."""
    flagged = False
    for path in files:
        with suppress(UserError, AttributeError):  # reading it gives the error
            if (content := read_json(path)).get("shapes"):
                return False
            flagged = flagged or bool(ticked_flags(content))
    return flagged


def discover(tree: Tree) -> list[Source]:
    """The LabelMe files of a dataset, by split, unless they only have flags."""
    files = label_files(tree)
    return [] if has_only_flags(files) else tree.sources(files)


def open_image(index: Index, row: int) -> Image.Image:
    """A label file carries its picture, which serves when the image's own file has gone."""
    if suffix_of(file := index.file(row)) != ".json":
        return open_file(index, row)
    return Image.open(io.BytesIO(base64.b64decode(read_json(Path(file))["imageData"])))


def _add_shape(parts: Parts, kind: str, shape: dict[str, Any]) -> None:
    outline = [float(number) for x, y in shape["points"] for number in (x, y)]
    if kind == "rectangle":  # from any corner to the opposite one, or all four
        x, y, width, height = extent(outline)
        parts.boxes.append([x, y, x + width, y, x + width, y + height, x, y + height])
    elif kind == "circle":
        radius = math.dist(outline[:2], outline[2:4])
        parts.polygons.append(ellipse(outline[0], outline[1], radius, radius))
    elif kind == "mask":
        parts.add_bitmap(
            png_mask(base64.b64decode(shape["mask"])), int(outline[1]), int(outline[0])
        )
    else:
        parts.polygons.append(outline)


def contents(source: Source, reading: Reading) -> Iterator[tuple[Path, dict[str, Any], str]]:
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


def read(source: Source, reading: Reading) -> None:
    """Add the image and the shapes of each LabelMe file."""
    builder = reading.builder
    for path, content, file in contents(source, reading):
        with located_errors(path) as place:
            height, width = (int(float(content.get(f"image{s}") or 0)) for s in ("Height", "Width"))
            row = builder.add_image(source.name_of(path), file, height, width)
            objects: dict[tuple[str, object], Parts] = {}
            for number, shape in enumerate(content["shapes"], 1):
                place.now, place.route = f"shape {number}", ("shapes", number - 1)
                label, kind = class_name(shape["label"] or ""), shape.get("shape_type") or "polygon"
                if kind not in _AREAS or label in ("_background_", "__ignore__"):
                    builder.findings.note(
                        Problem.NOT_AN_OBJECT, f"{path} ({kind} {number}, {label})"
                    )
                elif not label:
                    builder.findings.note(Problem.UNNAMED_OBJECT, f"{path} (shape {number})")
                else:
                    group = shape.get("group_id")
                    key = label, number if group in (None, "") else f"group {group}"
                    _add_shape(objects.setdefault(key, Parts((height, width))), kind, shape)
            for (label, object_id), parts in objects.items():
                place.now = f"shape {object_id}"
                place.route = ("shapes", object_id - 1) if isinstance(object_id, int) else ()
                builder.add_object(row, builder.add_class(label), object_id, **parts.arguments())
    reading.images.note_unlabelled(builder)


LABELME = register_format(LabelFormat("labelme", discover, read, open_image=open_image))
