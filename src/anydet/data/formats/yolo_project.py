"""What surrounds YOLO label files: the dataset's YAML, the class names, and lists of images."""

import re
from pathlib import Path
from typing import Any

from anydet.data.discovery.tree import Tree, split_named
from anydet.data.formats.text_files import located_errors, read_start, read_text, read_yaml
from anydet.storage.files import IMAGE_SUFFIXES, suffix_of

_NAME_FILES = ("classes.txt", "_classes.txt", "labels.txt", "names.txt", "predefined_classes.txt")


def path_parts(text: str) -> list[str]:
    """The folders and the name of a path from any system, in lower case."""
    return [part for part in text.replace("\\", "/").casefold().split("/") if part.strip(". ")]


def _dataset_files(tree: Tree) -> list[Path]:
    paths = tree.files(".yaml", ".yml")
    return [
        p
        for p in paths
        if re.search(r"""(?m)(^|[\r{,])\s*["']?(names|nc)["']?\s*:""", read_start(p))
    ]


def _nearest(candidates: list[Path], labels: Path) -> Path | None:
    def nearness(path: Path) -> tuple[object, ...]:
        shared = sum(parent in (labels, *labels.parents) for parent in path.parents)
        return shared, -len(path.parts), path.stem.lower() in ("data", "dataset")

    return max(candidates, key=nearness, default=None)


def dataset_file(tree: Tree, labels: Path) -> tuple[Path, dict[str, Any]] | None:
    """Return the YAML that describes `labels`. Only its text is read; `download` never runs."""
    path = _nearest(_dataset_files(tree), labels)
    return (path, content) if path and isinstance(content := read_yaml(path), dict) else None


def is_name_file(name: str) -> bool:
    """Whether a file of this name lists classes."""
    return name.lower() in _NAME_FILES or suffix_of(name) in (".names", ".labels")


def _one_name(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError("a class name is not text")
    return value


def class_names(tree: Tree, labels: Path) -> tuple[dict[int, str], Path | None]:
    """Return the name of each class number, and the file that gave them."""
    if (found := dataset_file(tree, labels)) and isinstance(
        names := found[1].get("names"), dict | list
    ):
        with located_errors(found[0]) as place:
            place.now = "names"
            pairs = names.items() if isinstance(names, dict) else enumerate(names)
            return dict(sorted((int(number), _one_name(name)) for number, name in pairs)), found[0]
    candidates = [
        f / n
        for s in (".names", ".labels", ".txt")
        for f, names in tree.by_folder(s).items()
        for n in names
        if is_name_file(n)
    ]
    if path := _nearest(candidates, labels):
        return dict(enumerate(line for line in read_text(path).splitlines() if line.strip())), path
    return {}, None


def listed_images(path: Path) -> list[str]:
    """The paths in a list of images, each once."""
    return list(dict.fromkeys(filter(None, map(str.strip, read_text(path).splitlines()))))


def is_image_list(path: Path) -> bool:
    """Whether a text file lists images, and not objects."""
    lines = read_start(path).strip().splitlines()
    return bool(lines) and suffix_of(lines[0].strip()) in IMAGE_SUFFIXES


def split_places(tree: Tree, labels: Path) -> dict[str, list[str]]:
    """The folders or lists that the YAML gives each split, as they are written."""
    _, content = dataset_file(tree, labels) or (None, {})
    return {
        split: [
            place
            for place in (value if isinstance(value, list) else [value])
            if isinstance(place, str)
        ]
        for key, value in content.items()
        if isinstance(key, str) and key.isalpha() and (split := split_named(key))
    }
