"""Finding the images that label files name, however stale their paths are."""

import operator
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote, urlsplit

from anydet.data.tree import IMAGE_SUFFIXES, Tree, split_of, suffix_of
from anydet.errors import UserError

_NOT_PHOTOS = re.compile("mask|label|segmentation|annotation|thumb|visuali[sz]", re.IGNORECASE)


def _stem(name: str) -> str:
    stem = name[: name.rfind(".")] if suffix_of(name) in IMAGE_SUFFIXES else name
    return unicodedata.normalize("NFC", stem).casefold()  # macOS stores accents apart


def _shared(first: Sequence[str], second: Sequence[str]) -> int:
    return len(list(takewhile(bool, map(operator.eq, first, second))))


class ImageFinder:
    """Looks names up in `tree`, for the labels at `labels`. With no tree, names stay as given."""

    def __init__(self, tree: Tree | None, labels: Path, split: str) -> None:
        self.tree, self.labels, self.split = tree, labels, split

    @cached_property
    def _by_stem(self) -> dict[str, list[tuple[Path, str]]]:
        assert self.tree
        by_stem = defaultdict(list)
        for folder in self.tree.folders:
            for name in self.tree.images_in(folder):
                by_stem[_stem(name)].append((folder, name))
        return by_stem

    @cached_property
    def _folder_ranks(self) -> dict[Path, tuple[int, ...]]:
        """Per folder: not another split's, this split's, holds photos, nearness to the labels."""
        assert self.tree
        own = split_of(Path(*self.labels.parts[len(self.tree.root.parts) :])) or self.split
        ranks: dict[Path, tuple[int, ...]] = {}
        for folder in self.tree.folders:
            relative = folder.relative_to(self.tree.root)
            split, photos = split_of(relative), not _NOT_PHOTOS.search(relative.name)
            nearness = _shared(folder.parts, self.labels.parts)
            ranks[folder] = (
                split in (own, None),
                split == own,
                photos,
                nearness,
                -len(folder.parts),
            )
        return ranks

    def _best(self, given: str) -> tuple[Path, str] | None:
        path = unquote(urlsplit(given).path) if "://" in given else given
        *parents, name = path.replace("\\", "/").split("/")
        candidates = self._by_stem.get(_stem(name)) or self._by_stem.get(_stem(unquote(name)), [])
        if len(candidates) <= 1:
            return candidates[0] if candidates else None

        def rank(candidate: tuple[Path, str]) -> tuple[int, ...]:
            folder, file = candidate
            fits = self._folder_ranks[folder]
            same_parents = _shared(folder.parts[::-1], parents[::-1])
            return (fits[0], same_parents, fits[1], fits[2], file == name, *fits[3:])

        best, second = sorted(candidates, key=rank, reverse=True)[:2]
        if rank(best) == rank(second):
            raise UserError(
                f"{self.labels} names {given}, which could be {Path(*best)} or {Path(*second)}. "
                f"Set data.{self.split}.images to the right folder."
            )
        return best

    def find(self, names: Sequence[str]) -> list[str]:
        """Return a path per name. One that is not found gets a path that the audit will miss."""
        if self.tree is None:
            return list(names)
        found = [self._best(name) for name in names]
        # A split may live wholly in another's folder. A lone match there is a different picture.
        at_home = [match is not None and self._folder_ranks[match[0]][0] for match in found]
        strays_allowed = sum(at_home) * 2 <= sum(match is not None for match in found)
        root = self.tree.root
        return [
            f"{match[0]}{os.sep}{match[1]}"
            if match and (home or strays_allowed)
            else str(root / name.replace("\\", "/"))
            for name, match, home in zip(names, found, at_home, strict=True)
        ]
