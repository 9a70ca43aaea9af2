"""Supervisely's projects: `DATASET/ann/IMAGE.json` for each `DATASET/img/IMAGE`."""

import base64
import re
import zlib
from typing import Any

from anydet.datasets.findings import Problem
from anydet.datasets.formats import LabelFormat, Reading, register_format
from anydet.datasets.formats.parsing.embedded_masks import png_mask
from anydet.datasets.formats.parsing.sniffing import files_per_image
from anydet.datasets.formats.parsing.text_files import located_errors, read_json
from anydet.datasets.shapes import Parts, extent, outline_of
from anydet.datasets.tree import Source, Tree
from anydet_runtime.inputs.limits import MAX_PIXELS

_OBJECT = re.compile(r'"classTitle"\s*:')
_NO_OBJECTS = re.compile(r'"objects"\s*:\s*\[\s*\]')


def _fits(start: str) -> bool:
    if '"framesCount"' in start or '"figures"' in start:  # a video, or a point cloud
        return False
    return bool(_OBJECT.search(start) or (_NO_OBJECTS.search(start) and '"size"' in start))


def discover(tree: Tree) -> list[Source]:
    """The Supervisely annotation files of a dataset, by split."""
    return tree.sources(f for f in files_per_image(tree, ".json", _fits) if f.name != "meta.json")


def _png(text: str) -> bytes:
    data = base64.b64decode(text)
    if data.startswith(b"\x89PNG"):
        return data
    try:
        return zlib.decompressobj().decompress(data, MAX_PIXELS)
    except zlib.error as error:
        raise ValueError("its bitmap is damaged") from error


def _geometry(item: dict[str, Any], size: tuple[int, int]) -> dict[str, Any] | None:
    parts, kind = Parts(size), item.get("geometryType")
    if bitmap := item.get("bitmap"):
        left, top = map(int, bitmap["origin"])
        parts.add_bitmap(png_mask(_png(bitmap["data"])), top, left)
        return parts.arguments()
    if kind is None:  # older projects say it only in meta.json
        kind = {1: "point", 2: "rectangle"}.get(len(item["points"]["exterior"]), "polygon")
    if kind == "rectangle":
        return {"box": extent(outline_of(item["points"]["exterior"]))}
    if kind == "polygon":
        holes = [outline_of(hole) for hole in item["points"].get("interior") or ()]
        parts.add_polygon(outline_of(item["points"]["exterior"]), holes)
        return parts.arguments()
    if kind in ("point", "line", "graph"):
        return None
    raise ValueError(f"its shape is {kind}, which is read only from a COCO export")


def read(source: Source, reading: Reading) -> None:
    """Add the image and the objects of each Supervisely file."""
    builder = reading.builder
    for path, twin in zip(source.files, reading.images.twins(source.files), strict=True):
        content, file = read_json(path), reading.images.choose(path, twin)
        with located_errors(path) as place:
            size = int(float(content["size"]["height"])), int(float(content["size"]["width"]))
            row = builder.add_image(source.name_of(path), file, *size)
            for number, item in enumerate(content["objects"], 1):
                place.now, example = f"object {number}", f"{path} (object {number})"
                place.route = "objects", number - 1
                if not (geometry := _geometry(item, size)):
                    builder.findings.note(Problem.NOT_AN_OBJECT, example)
                elif item["classTitle"] in (None, ""):
                    builder.findings.note(Problem.UNNAMED_OBJECT, example)
                else:
                    label = builder.add_class(item["classTitle"])
                    builder.add_object(row, label, number, **geometry)


register_format(LabelFormat("supervisely", discover, read, records_sizes=True))
