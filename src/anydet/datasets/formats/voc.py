"""Pascal VOC: an XML file per image, with or without `ImageSets` lists."""

import math
import re
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from anydet.datasets.findings import Problem
from anydet.datasets.formats import LabelFormat, Reading, register_format
from anydet.datasets.formats.parsing.sniffing import files_per_image
from anydet.datasets.formats.parsing.split_lists import LIST_NAMES, image_sets_of
from anydet.datasets.formats.parsing.text_files import located_errors, read_text, read_xml
from anydet.datasets.shapes import turned_box
from anydet.datasets.tree import Source, Tree
from anydet_runtime.errors import UserError, first_few

_ROOT = re.compile(r"<annotation[\s>]")


def _has_annotations(listing: Path, tree: Tree) -> bool:
    """Whether a list in `ImageSets` has Pascal's folder beside it, and not a layout of its own."""
    homes = {above.parent for above in listing.parents[:2]}
    return any(f.name.lower() == "annotations" and f.parent in homes for f in tree.folders)


def discover(tree: Tree) -> list[Source]:
    """The VOC files of a dataset, by split."""
    if tree.root.is_file():
        return [Source(None, tree.root)] if image_sets_of(tree.root) else []
    files = files_per_image(tree, ".xml", _ROOT.search)
    lists = {
        (path.parent, path.stem.lower()): path
        for path in tree.files(".txt")
        if image_sets_of(path) and path.parent.name.lower() in ("main", "imagesets")
        if _has_annotations(path, tree)
    }
    sources = [Source(LIST_NAMES[s], path) for (_, s), path in lists.items() if s in LIST_NAMES]
    if not any(source.split == "train" for source in sources):
        whole = [path for (_, stem), path in lists.items() if stem in ("trainval", "default")]
        if whole:  # it includes the validation images, so those are drawn from it anew
            sources = [s for s in sources if s.split != "val"] + [Source(None, p) for p in whole]
    return sources if files and sources else tree.sources(files)


def _listed_files(listing: Path) -> list[Path]:
    image_sets = image_sets_of(listing)
    assert image_sets
    files = {}
    for folder in image_sets.parent.iterdir():
        if folder.name.lower() == "annotations":
            for path in Tree(folder).files(".xml"):
                files[path.relative_to(folder).with_suffix("").as_posix()] = path
    names = {name.strip(): n for n, name in enumerate(read_text(listing).splitlines(), 1)}
    found, missing = [], []
    for written in filter(None, names):
        name = written.replace("\\", "/")
        # A line may also hold an image's path, or a flag after the name.
        file = files.get(name) or files.get(Path(name).stem) or files.get(name.split()[0])
        if file:
            found.append(file)
        else:
            missing.append(f"{name} (line {names[written]})")
    if missing:
        raise UserError(
            f"{listing} lists {first_few(missing)}, with no XML file under "
            f"{image_sets.parent / 'Annotations'}. Add the files, or remove the lines."
        )
    return found


def _optional(node: Element, path: str) -> str:
    return (node.findtext(path) or "").strip()


def _text(node: Element, path: str) -> str:
    if not (text := _optional(node, path)):
        raise KeyError(f"<{path}>")
    return text


def _number(text: str) -> float:
    return float(text.replace(",", "."))  # some tools write their locale's decimal comma


def _numbers(node: Element, *tags: str) -> list[float]:
    return [_number(_text(node, tag)) for tag in tags]


def _outline(polygon: Element) -> list[float]:
    """Roboflow writes x1, y1, x2, ..., and MIT's LabelMe a <pt> for each corner."""
    if points := polygon.findall("pt"):
        return [number for point in points for number in _numbers(point, "x", "y")]
    count = sum(bool(re.fullmatch(r"x\d+", child.tag)) for child in polygon)
    first = 0 if polygon.find("x0") is not None else 1
    values = {child.tag: child.text or "" for child in polygon}
    return [_number(values[f"{axis}{n}"]) for n in range(first, first + count) for axis in "xy"]


def _rotation(item: Element) -> float:
    """CVAT's export has the box before it was turned, and the degrees among its attributes."""
    attributes = item.find("attributes")
    for attribute in () if attributes is None else attributes:
        if _optional(attribute, "name") == "rotation":
            with suppress(ValueError):  # a user's own attribute of that name
                return _number(attribute.findtext("value") or "")
    return 0


def _geometry(item: Element) -> dict[str, Any]:
    polygons = [outline for outline in map(_outline, item.findall("polygon")) if outline]
    upright, turned = item.find("bndbox"), item.find("robndbox")
    if upright is None and turned is not None:
        x, y, width, height, radians = _numbers(turned, "cx", "cy", "w", "h", "angle")
        box = x - width / 2, y - height / 2, width, height
        return {"box": turned_box(box, math.degrees(radians))}
    if upright is None and polygons:
        return {"polygons": polygons}
    if upright is None:
        raise KeyError("<bndbox/xmin>")
    x1, y1, x2, y2 = _numbers(upright, "xmin", "ymin", "xmax", "ymax")
    box, degrees = (x1, y1, x2 - x1, y2 - y1), _rotation(item)
    return {"box": turned_box(box, degrees) if degrees else box, "polygons": polygons}


def read(source: Source, reading: Reading) -> None:
    """Add the image and the objects of each VOC file."""
    builder, paths = reading.builder, source.files or _listed_files(source.path)
    for path, twin in zip(paths, reading.images.twins(paths), strict=True):
        root = read_xml(path)
        if root.tag != "annotation":
            builder.findings.note(Problem.OTHER_LABELS, str(path))
            continue
        file = reading.images.choose(path, twin, _optional(root, "filename"))
        with located_errors(path, root=root) as place:
            size = (
                int(_number(_optional(root, side) or "0")) for side in ("size/height", "size/width")
            )
            row = builder.add_image(source.name_of(path), file, *size)
            for number, item in enumerate(root.iterfind("object"), 1):
                place.now, place.element = f"object {number}", item
                if _optional(item, "deleted") == "1":
                    continue
                difficult = _optional(item, "difficult").lower() in ("1", "true")
                geometry, label = _geometry(item), builder.add_class(_text(item, "name"))
                builder.add_object(row, label, number, difficult=difficult, **geometry)
    if source.files:
        reading.images.note_unlabelled(builder)


register_format(LabelFormat("voc", discover, read, records_sizes=True))
