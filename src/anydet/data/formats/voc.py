"""Pascal VOC: an XML file per image, with or without `ImageSets` lists."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element

from anydet.data.audit.findings import Problem
from anydet.data.discovery.tree import Source, Tree
from anydet.data.formats import LabelFormat, Reading, register_format
from anydet.data.formats.text_files import located_errors, read_start, read_text, read_xml
from anydet.errors import UserError, first_few

_LISTS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}


def _holds_voc(folder: Path, names: list[str]) -> bool:
    return any(re.search(r"<annotation[\s>]", read_start(folder / name)) for name in names[:5])


def _image_sets(path: Path) -> Path | None:
    return next((parent for parent in path.parents[:2] if parent.name.lower() == "imagesets"), None)


def discover(tree: Tree) -> list[Source]:
    """The VOC files of a dataset, by split."""
    if tree.root.is_file():
        return [Source(None, tree.root)] if _image_sets(tree.root) else []
    files = [
        f / n for f, names in tree.by_folder(".xml").items() if _holds_voc(f, names) for n in names
    ]
    lists = {
        (path.parent, path.stem.lower()): path
        for path in tree.files(".txt")
        if _image_sets(path) and path.parent.name.lower() in ("main", "imagesets")
    }
    sources = [Source(_LISTS[stem], path) for (_, stem), path in lists.items() if stem in _LISTS]
    if not any(source.split == "train" for source in sources):
        whole = [path for (_, stem), path in lists.items() if stem in ("trainval", "default")]
        if whole:  # it includes the validation images, so those are drawn from it anew
            sources = [s for s in sources if s.split != "val"] + [Source(None, p) for p in whole]
    return sources if files and sources else tree.sources(files)


def _listed_files(listing: Path) -> list[Path]:
    image_sets = _image_sets(listing)
    assert image_sets
    files = {}
    for folder in image_sets.parent.iterdir():
        if folder.name.lower() == "annotations":
            for path in Tree(folder).files(".xml"):
                files[path.relative_to(folder).with_suffix("").as_posix()] = path
    names = dict.fromkeys(line.strip() for line in read_text(listing).splitlines())
    found, missing = [], []
    for name in filter(None, names):
        name = name.replace("\\", "/")
        # A line may also hold an image's path, or a flag after the name.
        file = files.get(name) or files.get(Path(name).stem) or files.get(name.split()[0])
        if file:
            found.append(file)
        else:
            missing.append(name)
    if missing:
        raise UserError(
            f"{listing} lists {first_few(missing)}, with no XML file under "
            f"{image_sets.parent / 'Annotations'}. Add the files, or remove the lines."
        )
    return found


def _text(node: Element, path: str) -> str:
    if not (text := (node.findtext(path) or "").strip()):
        raise KeyError(f"<{path}>")
    return text


def _number(text: str) -> float:
    return float(text.replace(",", "."))  # some tools write their locale's decimal comma


def read(source: Source, reading: Reading) -> None:
    """Add the image and the objects of each VOC file."""
    builder, paths = reading.builder, source.files or _listed_files(source.path)
    for path, twin in zip(paths, reading.images.twins(paths), strict=True):
        root = read_xml(path)
        if root.tag != "annotation":
            builder.findings.note(Problem.OTHER_LABELS, str(path))
            continue
        file = reading.images.choose(path, twin, (root.findtext("filename") or "").strip())
        with located_errors(path) as place:
            sides = ((root.findtext(f"size/{side}") or "").strip() for side in ("height", "width"))
            row = builder.add_image(
                source.name_of(path), file, *(int(_number(side or "0")) for side in sides)
            )
            for number, item in enumerate(root.iterfind("object"), 1):
                place.now = f"object {number}"
                corners = ("xmin", "ymin", "xmax", "ymax")
                x1, y1, x2, y2 = (_number(_text(item, f"bndbox/{corner}")) for corner in corners)
                difficult = (item.findtext("difficult") or "").strip().lower() in ("1", "true")
                label = builder.add_class(_text(item, "name"))
                box = (x1, y1, x2 - x1, y2 - y1)
                builder.add_object(row, label, number, box, difficult=difficult)
    if source.files:
        reading.images.note_unlabelled(builder)


VOC = register_format(LabelFormat("voc", discover, read, records_sizes=True))
