"""What surrounds YOLO label files: the dataset's YAML, darknet's obj.data, and image lists."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from anydet.datasets.formats.parsing.sniffing import CLASS_LISTS
from anydet.datasets.formats.parsing.split_lists import LIST_NAMES
from anydet.datasets.formats.parsing.text_files import read_start, read_text, read_yaml
from anydet.datasets.tree import Tree, is_image_name, nearest, split_named
from anydet_runtime.inputs.file_kinds import suffix_of

_CLASSES_KEY = re.compile(r"""(?m)(^|[\r{,])\s*["']?(names|nc)["']?\s*:""")


def path_parts(text: str) -> list[str]:
    """The folders and the name of a path from any system, in lower case."""
    return [part for part in text.replace("\\", "/").casefold().split("/") if part.strip(". ")]


def dataset_files(tree: Tree) -> list[Path]:
    """The YAML files that describe a dataset."""
    return [path for path in tree.files(".yaml", ".yml") if _CLASSES_KEY.search(read_start(path))]


def read_dataset_file(path: Path) -> dict[str, Any]:
    """A dataset's YAML. Only its text is read; `download` never runs."""
    return content if isinstance(content := read_yaml(path), dict) else {}


def dataset_file(tree: Tree, labels: Path) -> Path | None:
    """The YAML that describes `labels`, if there is one."""
    return nearest(dataset_files(tree), labels)


def darknet_lists(tree: Tree, labels: Path) -> dict[str, str]:
    """The list of images that darknet's obj.data gives each split, as it is written."""
    key = re.compile(r"(?m)(?:^|\r)[ \t]*(train|valid|test)[ \t]*=[ \t]*([^\r\n#]*[^\s#])")
    path = nearest([p for p in tree.files(".data") if key.search(read_start(p))], labels)
    lists = {
        LIST_NAMES[name]: place for name, place in key.findall(read_text(path) if path else "")
    }
    # People without a validation set name the training list again.
    return {s: p for s, p in lists.items() if s == "train" or p != lists.get("train")}


def is_name_file(name: str) -> bool:
    """Whether a file of this name lists classes."""
    return name.lower() in CLASS_LISTS or suffix_of(name) in (".names", ".labels")


def listed_images(path: Path) -> list[str]:
    """The paths in a list of images, each once."""
    return list(dict.fromkeys(filter(None, map(str.strip, read_text(path).splitlines()))))


def is_image_list(path: Path) -> bool:
    """Whether a text file lists images, and not objects."""
    lines = read_start(path).strip().splitlines()
    return bool(lines) and is_image_name(lines[0].strip())


def split_places(tree: Tree, folders: Sequence[Path]) -> dict[str, list[str]]:
    """The folders or lists that the YAML gives each split, as they are written.

    Splits that were exported one by one have a YAML each. That of the first of the label `folders`
    decides where several name a split.
    """
    files, places = dataset_files(tree), {}
    for path in reversed(dict.fromkeys(nearest(files, folder) for folder in folders)):
        for key, value in read_dataset_file(path).items() if path else ():
            if key.isalpha() and (split := split_named(key)):
                listed = value if isinstance(value, list) else [value]
                places[split] = [place for place in listed if isinstance(place, str)]
    return places
