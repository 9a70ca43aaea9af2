"""The files of a dataset, and the splits that their names suggest."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath
from typing import NamedTuple

_FORMATS = "jpg jpeg jpe jfif png bmp webp tif tiff gif avif ppm pgm jp2"
IMAGE_SUFFIXES = frozenset(f".{suffix}" for suffix in _FORMATS.split())
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "valset", "eval"), "val"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
}


def split_named(name: str) -> str | None:
    """Return the one split that a word of `name` stands for, as in `instances_val2017`."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    splits = {_SPLIT_WORDS[word] for word in words if word in _SPLIT_WORDS}
    return splits.pop() if len(splits) == 1 else None


def split_of(relative: PurePath) -> str | None:
    """Return the split that the innermost part of a path names."""
    return next(filter(None, map(split_named, reversed(relative.parts))), None)


def suffix_of(file: str) -> str:
    return file[file.rfind(".") :].lower()


class Source(NamedTuple):
    """The labels of one split. `split` is None when their place names none."""

    split: str | None
    path: Path


@dataclass(frozen=True)
class Tree:
    """Everything under `root`, without hidden files and archive litter."""

    root: Path

    @cached_property
    def folders(self) -> dict[Path, list[str]]:
        """The sorted file names of each folder. A Path per file would be slow for large sets."""
        if self.root.is_file():
            return {self.root.parent: [self.root.name]}
        folders = {}
        ancestry: dict[Path, tuple[Path, ...]] = {}
        for name, subfolders, files in os.walk(self.root, followlinks=True):
            folder = Path(name)
            above, real = ancestry.get(folder.parent, ()), folder.resolve()
            is_run = "config.yaml" in files and "metrics.json" in files
            if real in above or is_run:  # a link that leads back up, or our own outputs
                subfolders.clear()
                continue
            ancestry[folder] = (*above, real)
            subfolders[:] = sorted(s for s in subfolders if s[0] != "." and s != "__MACOSX")
            folders[folder] = sorted(file for file in files if file[0] != ".")
        return folders

    def files(self, *suffixes: str) -> Iterator[Path]:
        for folder, names in self.folders.items():
            yield from (folder / name for name in names if suffix_of(name) in suffixes)

    def images_in(self, folder: Path) -> list[str]:
        return [name for name in self.folders.get(folder, ()) if suffix_of(name) in IMAGE_SUFFIXES]

    def source(self, path: Path) -> Source:
        return Source(split_of(path.relative_to(self.root)), path)
