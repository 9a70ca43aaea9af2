"""Splits that text files such as `train.txt` and `val.txt` list by name, wherever they lie."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from anydet.datasets.formats.parsing.text_files import numbered_lines
from anydet.datasets.tree import Source, Tree, shared_start, stem_of

LIST_NAMES = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}

_NAMES = LIST_NAMES | {"training": "train", "testing": "test", "trainval": "trainval"}
_FILLER = r"[-_ .]?(list|set|split|id|name|file|image|img)s?[-_ .]?"
_LIST_FILE = re.compile(rf"({_FILLER})*(?P<split>{'|'.join(_NAMES)})({_FILLER})*\.txt", re.I)


def split_of_list(name: str) -> str | None:
    """The split that a file of this name would list, such as `val_list.txt`; or "trainval"."""
    return _NAMES[match["split"].lower()] if (match := _LIST_FILE.fullmatch(name)) else None


def image_sets_of(path: Path) -> Path | None:
    """Pascal's `ImageSets` folder, if a list lies in it."""
    return next((parent for parent in path.parents[:2] if parent.name.lower() == "imagesets"), None)


def _named_in(listing: Path, by_stem: dict[str, list[Path]]) -> Iterator[Path]:
    """A line is a name or a path, with or without a suffix. A class or a mask may follow it."""
    for _, line in numbered_lines(listing):
        for written in (line, re.split(r"[\t,;]", line)[0], line.split()[0]):
            *folders, name = written.strip("\"' ").replace("\\", "/").split("/")
            if namesakes := by_stem.get(stem_of(name)):
                fits = [shared_start(f.parent.parts[::-1], folders[::-1]) for f in namesakes]
                best = max(fits)
                yield from (file for file, fit in zip(namesakes, fits, strict=True) if fit == best)
                break


def _sources_of(lists: dict[str, Path], by_stem: dict[str, list[Path]]) -> list[Source]:
    """The sources of one folder's lists. There are none unless one is for training."""
    if "trainval" in lists and "train" not in lists:  # then validation is drawn from it anew
        lists = {s: path for s, path in lists.items() if s == "test"} | {"train": lists["trainval"]}
    named = {s: set(_named_in(path, by_stem)) for s, path in lists.items() if s != "trainval"}
    if not named.get("train"):
        return []
    # KITTI's test images have no labels, and the same names as the training images.
    if "test" in named and not named["test"].isdisjoint(named["train"]):
        del named["test"]
    return [Source(s, lists[s], tuple(sorted(files))) for s, files in named.items() if files]


def _lists_by_folder(tree: Tree, labels: set[Path]) -> dict[Path, dict[str, Path]]:
    lists: dict[Path, dict[str, Path]] = defaultdict(dict)
    for path in tree.files(".txt", named=split_of_list):
        if (split := split_of_list(path.name)) and path not in labels:
            lists[path.parent].setdefault(split, path)
    # Pascal has lists for each of its tasks, and its boxes do not come here.
    return {f: own for f, own in lists.items() if f.name.lower() == "segmentation"} or lists


def listed_sources(
    tree: Tree,
    sources: list[Source],
    stem: Callable[[Path], str] = lambda file: stem_of(file.stem),
) -> list[Source]:
    """Divide sources of a file per image as the dataset's lists say, by the `stem` of each image.

    They stay as they are if there are no lists, or if folders already give a validation split.
    """
    if not sources or any(s.split == "val" or not (s.files and s.path.is_dir()) for s in sources):
        return sources
    files = {file for source in sources for file in source.files}
    listed: dict[object, Source] = {}  # copies of a list count once
    for folder, lists in _lists_by_folder(tree, files).items():
        around = (folder, *folder.parents)
        top = next(place for place in around if any(place in file.parents for file in files))
        by_stem = defaultdict(list)
        for file in (file for file in files if top in file.parents):
            by_stem[stem(file)].append(file)
        for source in _sources_of(lists, by_stem):
            listed.setdefault((source.split, source.files), source)
    if not listed:
        return sources
    taken = {file for source in listed.values() for file in source.files}
    others = [source for source in sources if taken.isdisjoint(source.files)]
    has_test = any(source.split == "test" for source in listed.values())
    return [*listed.values(), *(s for s in others if s.split == "test" and not has_test)]
