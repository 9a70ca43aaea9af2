"""VGG Image Annotator 1 and 2: exported regions, as in Matterport's layout, or a saved project."""

import re
from typing import Any

from anydet.datasets.findings import Problem
from anydet.datasets.formats import ONLY_CLASS, LabelFormat, Reading, register_format
from anydet.datasets.formats.parsing.sniffing import with_damaged
from anydet.datasets.formats.parsing.text_files import located_errors, read_json, read_start
from anydet.datasets.shapes import ellipse, outline_of
from anydet.datasets.tree import Source, Tree
from anydet_runtime.errors import UserError, first_few

_KEYS = re.compile(r'"_via_(settings|img_metadata)"|"(shape|file)_attributes"\s*:')
_USUAL_ATTRIBUTES = re.compile(
    "(class|label|name|category|type|object)(e?s|_?name)?", re.IGNORECASE
)


def discover(tree: Tree) -> list[Source]:
    """The VIA files of a dataset."""
    sources = [
        tree.source(path)
        for path in tree.files(".json", per_folder=20)
        if "via_region_data" in path.name or _KEYS.search(read_start(path))
    ]
    return with_damaged(tree, sources, ".json")


def _values(container: Any) -> list[Any]:
    """Version 1 has a mapping where version 2 has a list."""
    values = container.values() if isinstance(container, dict) else container or ()
    return [value for value in values if value is not None]


def _attributes(region: dict[str, Any]) -> dict[str, str]:
    found = {}
    for name, value in (region.get("region_attributes") or {}).items():
        if isinstance(value, dict):  # checkboxes
            value = ", ".join(option for option, ticked in value.items() if ticked)
        if value is not None and str(value).strip():
            found[name] = str(value)
    return found


def _class_attribute(source: Source, present: list[str], chosen: str | None) -> str | None:
    if chosen in present or not (present or chosen):
        return chosen
    if chosen == "none":
        return None
    candidates = [
        name for name in present if len(present) == 1 or _USUAL_ATTRIBUTES.fullmatch(name)
    ]
    if len(candidates) == 1 and not chosen:
        return candidates[0]
    raise UserError(
        f"The regions of {source.path} have the attributes {first_few(present, 8) or 'none'}. Set "
        "data.class_attribute to the one that holds the class, or to none for a single class."
    )


def _geometry(shape: dict[str, Any]) -> dict[str, Any] | None:
    def numbers(*names: str) -> list[float]:
        return [float(shape[name]) for name in names]

    match shape["name"].strip().lower():
        case "rect":
            return {"box": numbers("x", "y", "width", "height")}
        case "circle":
            x, y, radius = numbers("cx", "cy", "r")
            return {"polygons": [ellipse(x, y, radius, radius)]}
        case "ellipse":
            x, y, x_radius, y_radius = numbers("cx", "cy", "rx", "ry")
            return {"polygons": [ellipse(x, y, x_radius, y_radius, float(shape.get("theta", 0)))]}
        case "polygon" | "polyline":  # people close a polyline by hand, and mean an outline
            points = zip(shape["all_points_x"], shape["all_points_y"], strict=True)
            return {"polygons": [outline_of(points)]}
        case "point":
            return None
    raise ValueError(f"{shape['name']} is not one of VIA's shapes")


def read(source: Source, reading: Reading) -> None:
    """Add the images and regions of a VIA file."""
    content, builder = read_json(source.path), reading.builder
    with located_errors(source.path) as place:
        is_project = isinstance(content, dict) and "_via_img_metadata" in content
        entries = _values(content["_via_img_metadata"] if is_project else content)
        regions = [_values(entry.get("regions")) for entry in entries]
        present = sorted({name for some in regions for r in some for name in _attributes(r)})
        attribute = _class_attribute(source, present, reading.settings.class_attribute)
        names = [str(entry["filename"]) for entry in entries]
        top = ("_via_img_metadata",) if is_project else ()
        images = zip(names, reading.images.find(names), regions, strict=True)
        for position, (name, file, own) in enumerate(images):
            row = builder.add_image(name, file)
            for number, region in enumerate(own, 1):
                place.now = f"region {number} of {name}"
                place.route = *top, position, "regions", number - 1
                geometry = _geometry(region["shape_attributes"])
                label = _attributes(region).get(attribute) if attribute else ONLY_CLASS
                if geometry and label:
                    builder.add_object(row, builder.add_class(label), number, **geometry)
                else:
                    problem = Problem.UNNAMED_OBJECT if geometry else Problem.NOT_AN_OBJECT
                    builder.findings.note(problem, f"{file} (region {number})")


register_format(LabelFormat("via", discover, read, single_file=True))
