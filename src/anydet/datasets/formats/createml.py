"""Apple's Create ML: JSON with each box's centre and size, for a split or for one image."""

import re
from typing import Any

from anydet.datasets.findings import Problem
from anydet.datasets.formats import LabelFormat, Reading, register_format
from anydet.datasets.formats.parsing.sniffing import with_damaged, written_starts
from anydet.datasets.formats.parsing.text_files import located_errors, read_json
from anydet.datasets.tree import Source, Tree, stem_of

_IMAGE_KEYS = ("image", "imagefilename", "imageFilename", "imagefileName")
_BOX = re.compile(r'"coordinates"\s*:\s*\{')
_NO_BOX = re.compile(r'"annotations?"\s*:\s*\[\s*\]')
_ENTRY = re.compile(r'\[\s*\{\s*"(image|imagefilename|annotations?)"', re.IGNORECASE)


def _fits(start: str) -> bool:
    return bool(_ENTRY.match(start) and _NO_BOX.search(start)) or bool(
        start.startswith("[") and _BOX.search(start) and '"label"' in start
    )


def discover(tree: Tree) -> list[Source]:
    """The Create ML files of a dataset. labelImg writes one for each image."""
    per_image, sources = [], []
    for folder, names in tree.by_folder(".json").items():
        if any(map(_fits, written_starts(folder, names, 20))):
            for path in (folder / name for name in names):
                if stem_of(path.stem) in tree.stems or len(names) > 20:
                    per_image.append(path)
                elif any(map(_fits, written_starts(folder, [path.name]))):
                    sources.append(tree.source(path))
    return with_damaged(tree, sources, ".json") + tree.sources(per_image)


def _image_name(entry: dict[str, Any]) -> str:
    return str(entry[next((key for key in _IMAGE_KEYS if key in entry), "image")])


def _add_boxes(reading: Reading, row: int, items: list[dict[str, Any]]) -> None:
    builder = reading.builder
    for number, item in enumerate(items, 1):
        x, y, width, height = (float(item["coordinates"][k]) for k in ("x", "y", "width", "height"))
        if item.get("label") in (None, ""):
            builder.findings.note(Problem.UNNAMED_OBJECT, f"{builder.files[row]} (box {number})")
        else:
            box = x - width / 2, y - height / 2, width, height
            builder.add_object(row, builder.add_class(item["label"]), number, box)


def read(source: Source, reading: Reading) -> None:
    """Add the images and boxes of Create ML files."""
    twins = dict(zip(source.files, reading.images.twins(source.files), strict=True))
    rows: dict[str, int] = {}
    for path in source.paths:
        entries = read_json(path)
        with located_errors(path) as place:
            if not isinstance(entries, list):
                raise ValueError("it is not Create ML's list of images")
            names = []
            for number, entry in enumerate(entries, 1):
                place.now, place.route = f"entry {number}", (number - 1,)
                names.append(_image_name(entry))
            if path in twins and len(names) == 1:
                files = [reading.images.choose(path, twins[path], names[0])]
                names = [source.name_of(path)]
            else:
                files = reading.images.find(names)
            for position, (name, file, entry) in enumerate(zip(names, files, entries, strict=True)):
                place.now, place.route = f"image {name}", (position,)
                if name in rows:
                    reading.builder.findings.note(Problem.REPEATED_IMAGE, file)
                else:
                    rows[name] = reading.builder.add_image(name, file)
                key = "annotation" if "annotation" in entry else "annotations"
                _add_boxes(reading, rows[name], entry[key] or [])


register_format(LabelFormat("createml", discover, read, single_file=True))
