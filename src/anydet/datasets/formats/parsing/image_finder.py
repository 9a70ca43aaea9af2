"""Finding the images that label files name, however stale their paths are."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import IO
from urllib.parse import unquote, urlsplit

from PIL import Image

from anydet.datasets.builder import IndexBuilder
from anydet.datasets.findings import Problem
from anydet.datasets.tree import Tree, is_image_name, shared_start, split_of, stem_of
from anydet_runtime.errors import UserError
from anydet_runtime.inputs.photos import DECODE_ERRORS, orientation

_NOT_PHOTOS = re.compile("mask|label|segmentation|annotation|thumb|visuali[sz]", re.IGNORECASE)
_UPLOAD_PREFIX = re.compile("[0-9a-f]{8}(-|__)")  # which Label Studio puts before a file's name


def folders_of(files: Iterable[str]) -> set[Path]:
    """The folders of many files, without the time that a Path for each would take."""
    return set(map(Path, {file.rpartition(os.sep)[0] for file in files}))


def _path_in(given: str) -> str:
    """The path in an image's address, with forward slashes."""
    if "?d=" in given and "/local-files" in given:  # Label Studio's
        given = unquote(given.partition("?d=")[2])
    elif "://" in given:
        with suppress(ValueError):
            given = unquote(urlsplit(given).path)
    return given.replace("\\", "/")


def _without_prefix(given: str) -> str | None:
    folder, _, name = _path_in(given).rpartition("/")
    if not (prefix := _UPLOAD_PREFIX.match(name)):
        return None
    return f"{folder}/{unquote(name[prefix.end() :])}"


def image_size(file: str | Path | IO[bytes], exif: str = "ignore") -> tuple[int, int]:
    """Height and width. An unreadable image gives 0, and the audit reports it."""
    with suppress(*DECODE_ERRORS), Image.open(file) as image:
        turned = exif != "ignore" and orientation(image) >= 5
        return image.size if turned else (image.height, image.width)
    return 0, 0


class ImageFinder:
    """Looks names up in `tree`, for the labels at `labels`. With no tree, names stay as given."""

    def __init__(
        self, tree: Tree | None, labels: Path, split: str, masks: Collection[Path] = ()
    ) -> None:
        self.tree, self.labels, self.split, self._masks = tree, labels, split, masks
        self._claims: dict[str, Path] = {}

    @cached_property
    def _by_stem(self) -> dict[str, list[tuple[Path, str]]]:
        assert self.tree
        by_stem = defaultdict(list)
        for folder, names in self.tree.images.items():
            for name in names:
                if not (self._masks and folder / name in self._masks):
                    by_stem[stem_of(name)].append((folder, name))
        return by_stem

    @cached_property
    def _folder_ranks(self) -> dict[Path, tuple[int, ...]]:
        """Per folder: not another split's, this split's, holds photos, nearness to the labels."""
        assert self.tree
        own = split_of(Path(*self.labels.parts[len(self.tree.root.parts) :])) or self.split
        ranks: dict[Path, tuple[int, ...]] = {}
        for folder in self.tree.folders:
            relative = Path(*folder.parts[len(self.tree.root.parts) :])
            split, photos = split_of(relative), not _NOT_PHOTOS.search(relative.name)
            nearness = shared_start(folder.parts, self.labels.parts), -len(folder.parts)
            ranks[folder] = split in (own, None), split == own, photos, *nearness
        return ranks

    def _best(self, given: str) -> tuple[Path, str] | None:
        *parents, name = _path_in(given).split("/")
        by_stem = self._by_stem
        candidates = by_stem.get(stem_of(name)) or by_stem.get(stem_of(unquote(name)), [])
        if len(candidates) <= 1:
            return candidates[0] if candidates else None

        def rank(candidate: tuple[Path, str]) -> tuple[int, ...]:
            folder, file = candidate
            fits = self._folder_ranks[folder]
            same_parents = shared_start(folder.parts[::-1], parents[::-1])
            return (fits[0], same_parents, fits[1], fits[2], file == name, *fits[3:])

        best, second = sorted(candidates, key=rank, reverse=True)[:2]
        if rank(best) == rank(second):
            raise UserError(
                f"{self.labels} names {given}, which could be {Path(*best)} or {Path(*second)}. "
                f"Set data.{self.split}.images to the right folder."
            )
        return best

    def _matches(self, names: Sequence[str]) -> list[tuple[Path, str] | None]:
        found = [self._best(name) for name in names]
        lost = [name for name, match in zip(names, found, strict=True) if match is None]
        if not lost:
            return found
        bare = {name: self._best(short) for name in lost if (short := _without_prefix(name))}
        # Two uploads of one name are different pictures, and the file can be only one of them.
        claims = Counter([*bare.values(), *set(found)])
        bare = {name: match for name, match in bare.items() if claims[match] == 1}
        return [match or bare.get(name) for name, match in zip(names, found, strict=True)]

    def find(self, names: Sequence[str]) -> list[str]:
        """Return a path per name. One that is not found gets a path that the audit will miss."""
        if self.tree is None:
            return list(names)
        found = self._matches(names)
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

    def _twin_name(self, stem: str) -> str:
        """The labels of a.png are a.txt or a.png.txt. The latter's image could be a.png.jpg too."""
        if is_image_name(stem) and not (self.tree and stem_of(f"{stem}.jpg") in self._by_stem):
            return stem
        return f"{stem}.jpg"

    def twins(self, label_files: Sequence[Path]) -> list[str]:
        """Return the image that has the name of each label file."""
        names = [f"{file.parent.as_posix()}/{self._twin_name(file.stem)}" for file in label_files]
        found = self.find([re.sub(r"(?i)(.*)/labels/", r"\1/images/", name) for name in names])
        return found if self.tree else [Path(name).name for name in names]

    def choose(self, label_file: Path, twin: str, named: str = "") -> str:
        """Return the image of a label file, which no other label file may have too.

        Files get renamed in pairs while the name inside goes stale, so the `twin` comes first.
        """
        image = self.find([named])[0] if named and not os.path.exists(twin) else twin  # noqa: PTH110
        earlier = self._claims.setdefault(image, label_file)
        if earlier.parent != label_file.parent and self.tree and Path(image).exists():
            raise UserError(
                f"{earlier} and {label_file} both label {image}. Choose one folder with "
                f"data.{self.split}.annotations."
            )
        return image

    def neighbours(self, images: Iterable[str]) -> list[str]:
        """The other images in the folders of these."""
        taken = set(images)
        folders = sorted(folders_of(taken))
        near = self.tree.images if self.tree else {}
        paths = (folder / name for folder in folders for name in near.get(folder, ()))
        return [str(path) for path in paths if str(path) not in taken and path not in self._masks]

    def note_unlabelled(self, builder: IndexBuilder) -> None:
        """Note the images that lie beside the builder's, and have no labels."""
        builder.findings.note(Problem.UNLABELLED_IMAGE, *self.neighbours(builder.files))
