"""The files of a dataset, and the splits that their names suggest."""

import hashlib
import operator
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import takewhile
from pathlib import Path, PurePath
from typing import NamedTuple

from anydet_runtime.inputs.file_kinds import (
    IMAGE_SUFFIXES,
    LABEL_SUFFIXES,
    file_stamp,
    suffix_of,
)
from anydet_runtime.inputs.finding import walk

_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "valset", "eval"), "val"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
}


def is_image_name(text: str) -> bool:
    """Whether a name ends in an image's suffix."""
    return suffix_of(text) in IMAGE_SUFFIXES


def stem_of(name: str) -> str:
    """An image's name without its suffix, in the form in which names are compared."""
    dot = name.rfind(".")
    stem = name[:dot] if name[dot:].lower() in IMAGE_SUFFIXES else name
    return unicodedata.normalize("NFC", stem).casefold()  # macOS stores accents apart


def shared_start(first: Sequence[str], second: Sequence[str]) -> int:
    """The number of leading parts that two paths have in common."""
    return len(list(takewhile(bool, map(operator.eq, first, second))))


def best_fits(fits: Mapping[Path, int]) -> list[Path]:
    """The paths that have the highest fit, unless that is 0."""
    best = max(fits.values(), default=0)
    return [path for path, fit in fits.items() if fit == best > 0]


def shared_depth(path: Path, labels: Path) -> int:
    """How many folders a file's path has in common with a folder of labels."""
    return shared_start(path.parent.parts, labels.parts)


def nearest(candidates: list[Path], labels: Path) -> Path | None:
    """The file that is nearest to a folder of labels."""

    def nearness(path: Path) -> tuple[object, ...]:
        is_usual = path.stem.lower() in ("data", "dataset")
        return shared_depth(path, labels), -len(path.parts), is_usual

    return max(candidates, key=nearness, default=None)


def words_of(name: str) -> list[str]:
    """The words of a file's or a folder's name, in lower case and without its digits."""
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def split_named(name: str) -> str | None:
    """Return the one split that a word of `name` stands for, as in `instances_val2017`."""
    splits = {_SPLIT_WORDS[word] for word in words_of(name) if word in _SPLIT_WORDS}
    return splits.pop() if len(splits) == 1 else None


def split_of(relative: PurePath) -> str | None:
    """Return the split that the innermost part of a path names."""
    return next(filter(None, map(split_named, reversed(relative.parts))), None)


class Source(NamedTuple):
    """The labels of one split. `split` is None when their place names none."""

    split: str | None
    path: Path
    files: tuple[Path, ...] = ()  # for labels in many files

    @property
    def paths(self) -> tuple[Path, ...]:
        """Its label files, whether it has one or many."""
        return self.files or (self.path,)

    def name_of(self, file: Path) -> str:
        """An image id for one of `files`, which a subfolder keeps apart from its namesakes."""
        inside = file.relative_to(self.path) if self.path in file.parents else PurePath(file.name)
        return inside.with_suffix("").as_posix()


@dataclass(frozen=True)
class Tree:
    """Everything under `root`, without hidden files and archive litter.

    With a `pattern`, it is only the files of `root` itself whose names match.
    """

    root: Path
    pattern: str | None = None

    @cached_property
    def folders(self) -> dict[Path, list[str]]:
        """The sorted file names of each folder. A Path per file would be slow for large sets."""
        if self.root.is_file():
            return {self.root.parent: [self.root.name]}
        return walk(self.root, self.pattern)

    @cached_property
    def _kinds(self) -> dict[str, dict[Path, list[str]]]:
        kinds: dict[str, dict[Path, list[str]]] = defaultdict(dict)
        for folder, names in self.folders.items():
            for name in names:
                suffix = suffix_of(name)
                kind = "image" if suffix in IMAGE_SUFFIXES else suffix
                kinds[kind].setdefault(folder, []).append(name)
        return kinds

    def by_folder(self, suffix: str) -> dict[Path, list[str]]:
        """The names of each folder's files that have this suffix, such as ".json"."""
        return self._kinds.get(suffix, {})

    @property
    def images(self) -> dict[Path, list[str]]:
        """The names of each folder's images."""
        return self.by_folder("image")

    @cached_property
    def stems(self) -> set[str]:
        """The `stem_of` each image."""
        return {stem_of(name) for names in self.images.values() for name in names}

    def files(
        self,
        *suffixes: str,
        named: Callable[[str], object] | None = None,
        per_folder: int | None = None,
    ) -> Iterator[Path]:
        """The files that have one of these suffixes.

        `per_folder` takes only the first of each folder, and `named` those whose name it accepts.
        """
        for suffix in suffixes:
            for folder, names in self.by_folder(suffix).items():
                yield from (folder / name for name in filter(named, names[:per_folder]))

    def holds(self, path: Path) -> bool:
        """Whether a path lies under the root."""
        return path.is_relative_to(self.root)

    @cached_property
    def stamp(self) -> str:
        """Changes when an image or a label file is added, removed or written."""
        digest = hashlib.blake2b(digest_size=16)
        for kind in ("image", *sorted(LABEL_SUFFIXES)):
            for folder, names in self.by_folder(kind).items():
                stamps = [file_stamp(f"{folder}{os.sep}{name}") for name in names]
                digest.update(repr(stamps).encode())
        return digest.hexdigest()

    def split_at(self, path: Path) -> str | None:
        """The split that a path under the root is named for."""
        return split_of(path.relative_to(self.root)) if self.holds(path) else None

    def source(self, path: Path) -> Source:
        """The source for a file that holds a whole split, which its path may name."""
        return Source(self.split_at(path), path)

    def sources(self, files: Iterable[Path], by_name: bool = False) -> list[Source]:
        """Group label files by the split that their folder names, or `by_name` they themselves."""
        split_at = cache(self.split_at)
        return grouped_sources(files, lambda file: split_at(file if by_name else file.parent))


def grouped_sources(files: Iterable[Path], split: Callable[[Path], str | None]) -> list[Source]:
    """A source for each `split` that some of these label files are in."""
    groups = defaultdict(list)
    for file in files:
        groups[split(file)].append(file)
    return [source_of(name, members) for name, members in groups.items()]


def source_of(split: str | None, files: list[Path]) -> Source:
    """The source of many label files. Its path is the folder that holds them all."""
    return Source(split, Path(os.path.commonpath({file.parent for file in files})), tuple(files))
