"""What ties images together, so that they belong on one side of a split."""

import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from anydet.datasets.formats.parsing.records import PLACE
from anydet.datasets.index import Index

_AUGMENTED = re.compile(r"\.rf\.[0-9a-z]{6,}", re.IGNORECASE)  # Roboflow: NAME_jpg.rf.HASH.jpg


def text_keys(texts: Iterable[str | None]) -> np.ndarray:
    """[N] int64 hashes, which are the same in every process and version; 0 for None."""
    hashes = (
        bytes(8)
        if text is None
        else hashlib.blake2b(text.encode("utf-8", "surrogatepass"), digest_size=8).digest()
        for text in texts
    )
    return np.frombuffer(b"".join(hashes), "<i8")


def photo_of(name: str) -> str:
    """What a photo, `a.jpg`, and its augmented copies, `a_jpg.rf.HASH.jpg`, have in common."""
    return _AUGMENTED.split(name, 1)[0].replace(".", "_").casefold()


@dataclass(frozen=True)
class Kinship:
    """Keys of a split's images, each [N] int64. Images with one key are related; 0 is no key.

    Attributes:
        root: what the paths that `group_by` sees are relative to
        group_by: the regular expression of `data.group_by`
    """

    index: Index
    root: Path | None = None
    group_by: str | None = None

    def select(self, rows: np.ndarray) -> "Kinship":
        """The same for these images alone."""
        return replace(self, index=self.index.select_images(rows))

    @cached_property
    def paths(self) -> list[str]:
        """Each image's path from the root, with forward slashes. A record goes by its id."""
        root = f"{self.root}{os.sep}" if self.root else ""
        return [
            str(self.index.image_id(row))
            if PLACE in file
            else file.removeprefix(root).replace(os.sep, "/")
            for row, file in enumerate(self.index.all_files())
        ]

    @cached_property
    def names(self) -> list[str]:
        """Each image's file name."""
        return [path.rpartition("/")[2] for path in self.paths]

    @cached_property
    def contents(self) -> np.ndarray:
        """The key of identical files. An image that has not been read goes by its path."""
        digests = self.index.digests
        return digests if digests.all() else np.where(digests, digests, text_keys(self.paths))

    @cached_property
    def stems(self) -> np.ndarray:
        """The key of a file's name, which outlasts a change of its format or its folder."""
        return text_keys((name.rpartition(".")[0] or name).casefold() for name in self.names)

    @cached_property
    def augmented(self) -> np.ndarray:
        """[N] bool: the image's name is that of an augmented copy."""
        return np.array([".rf." in n and bool(_AUGMENTED.search(n)) for n in self.names], bool)

    @cached_property
    def photo_names(self) -> np.ndarray:
        """The key of the name that a photo shares with its augmented copies, if it has any."""
        return text_keys(map(photo_of, self.names))

    @cached_property
    def photos(self) -> np.ndarray:
        """The key of each photo that has augmented copies here, and of those copies."""
        if not self.augmented.any():
            return np.zeros(len(self.index), np.int64)
        names = self.photo_names
        return np.where(np.isin(names, names[self.augmented]), names, 0)

    @cached_property
    def groups(self) -> np.ndarray:
        """The key of what `group_by` captures, or without brackets of all that it matches."""
        if not self.group_by:
            return np.zeros(len(self.index), np.int64)
        pattern = re.compile(self.group_by)
        pairs: Sequence[list[str]] = self.names, self.paths
        if "/" in self.group_by:
            pairs = self.paths, self.names
        matches = (pattern.search(a) or pattern.search(b) for a, b in zip(*pairs, strict=True))
        return text_keys(
            "\0".join(filter(None, match.groups())) or match[0] or None if match else None
            for match in matches
        )


def first_rows(keys: np.ndarray, among: np.ndarray) -> np.ndarray:
    """[N] for each key, the first row of `among` that has it; -1 if none does, or the key is 0."""
    values, rows = np.unique(among, return_index=True)
    if not len(values):
        return np.full(len(keys), -1)
    places = np.searchsorted(values, keys).clip(max=len(values) - 1)
    return np.where((values[places] == keys) & (keys != 0), rows[places], -1)
