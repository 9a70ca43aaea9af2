"""The names of YOLO's class numbers, which each folder of labels may list differently."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from anydet.datasets.formats.parsing.text_files import (
    MALFORMED,
    located_errors,
    read_json,
    read_start,
    read_text,
)
from anydet.datasets.formats.yolo import project as yolo_project
from anydet.datasets.formats.yolo.lines import START
from anydet.datasets.tree import Tree, nearest, shared_depth
from anydet_runtime.errors import UserError


class ClassList(NamedTuple):
    """The name of each class number, and the file that gave them."""

    names: dict[int, str]
    path: Path | None = None


def _one_name(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError("a class name is not text")
    return value


def _from_yaml(path: Path, names: object) -> ClassList | None:
    if not isinstance(names, dict | list):
        return None
    with located_errors(path, "names"):
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        return ClassList(dict(sorted((int(n), _one_name(name)) for n, name in pairs)), path)


def _noted_categories(notes: Path) -> dict[int, str]:
    with suppress(*MALFORMED):  # then it is not Label Studio's
        return {int(c["id"]): _one_name(c["name"]) for c in read_json(notes)["categories"]}
    return {}


def _from_list(path: Path) -> ClassList:
    """Label Studio's numbers are the ids in its notes.json, which may start anywhere and skip."""
    if path.name == "notes.json":
        return ClassList(_noted_categories(path), path)
    lines = [line for line in read_text(path).splitlines() if line.strip()]
    notes = path.with_name("notes.json")
    noted = _noted_categories(notes) if notes.exists() else {}
    if list(noted) == list(range(len(noted))):
        return ClassList(dict(enumerate(lines)), path)
    if len(noted) == len(lines) and set(noted.values()) != set(map(str.strip, lines)):  # renamed
        return ClassList(dict(zip(noted, lines, strict=True)), path)
    return ClassList(noted, notes)


def _list_files(tree: Tree) -> list[Path]:
    paths = tree.files(".names", ".labels", ".txt", named=yolo_project.is_name_file)
    lists = [path for path in paths if not START.search(read_start(path).strip())]
    return lists or list(tree.files(".json", named=lambda name: name == "notes.json"))


def disagree(lists: Sequence[ClassList]) -> bool:
    """Whether two lists give one number different names, or one name different numbers."""
    pairs = {(n, name.strip()) for each in lists for n, name in each.names.items()}
    if len({tuple(each.names.items()) for each in lists}) < 2:
        return False
    return len(pairs) > min(len({n for n, _ in pairs}), len({name for _, name in pairs}))


def class_lists(tree: Tree, folders: Sequence[Path]) -> dict[Path, ClassList]:
    """The class list of each folder of labels: the nearest YAML's, or else the nearest file's.

    labelImg writes a list into each folder. Where those disagree, one YAML cannot fit them all.
    """
    files, read = _list_files(tree), cache(_from_list)
    yamls, read_yaml = yolo_project.dataset_files(tree), cache(yolo_project.read_dataset_file)

    @cache
    def lists_disagree() -> bool:
        homes = {path.parent: path for path in files if path.parent != tree.root}
        return disagree([read(path) for path in homes.values()])

    def class_list(folder: Path) -> ClassList:
        yaml, closest = nearest(yamls, folder), nearest(files, folder)
        named = _from_yaml(yaml, read_yaml(yaml).get("names")) if yaml else None
        if not closest:
            return named or ClassList({})
        is_own = folder.is_relative_to(closest.parent) and closest.parent != tree.root
        if named and not (is_own and len(files) > 1 and lists_disagree()):
            return named
        depth = shared_depth(closest, folder)
        rivals = {p.parent: p for p in files if shared_depth(p, folder) == depth}
        if not folder.is_relative_to(closest.parent) and disagree(list(map(read, rivals.values()))):
            first, second, *_ = rivals.values()
            raise UserError(
                f"{folder} has no class list, and those near it differ, such as {first} and "
                f"{second}. Copy the right one into it."
            )
        if not read(closest).names and any(read(path).names for path in files):
            raise UserError(f"{closest} is empty. List the classes in it, or remove it.")
        return read(closest)

    return {folder: class_list(folder) for folder in folders}
