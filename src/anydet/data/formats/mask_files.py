"""Telling mask files from photos, and finding the photo that each mask belongs to."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from anydet.data.discovery.image_finder import stem_of
from anydet.data.discovery.tree import Tree, split_named

_WORDS = "mask|label|annotation|instance|segmentation|seg|gt|ground.?truth"
_MASK_FOLDER = re.compile(rf"mask|segmentation|(^|[^a-z])({_WORDS})s?($|[^a-z])", re.IGNORECASE)
_MASK_ENDING = re.compile(rf"[-_. ]({_WORDS})s?(ids?)?$", re.IGNORECASE)
_LOSSLESS = (".png", ".bmp", ".tif", ".tiff", ".gif")


class MaskFile(NamedTuple):
    """A picture that holds labels, and the photo that they are for."""

    path: Path
    photo: str  # its stem
    is_id_map: bool  # or else it holds one object
    class_name: str | None


def _mask_depth(folder: Path, root: Path) -> int | None:
    """How many folders lie between the innermost one named for masks and the file."""
    parts = folder.parts[len(root.parts) - 1 :]
    for depth, part in enumerate(reversed(parts)):
        if re.fullmatch(r"(jpeg|png)?_?(images?|imgs?|photos?)", part, re.IGNORECASE):
            return None
        if _MASK_FOLDER.search(part):
            return depth
    return None


def may_hold_masks(tree: Tree) -> bool:
    """A quick test, for sets of a hundred thousand photos."""
    return any(name.lower().endswith(_LOSSLESS) for names in tree.images.values() for name in names)


def sort_files(tree: Tree, with_root: bool) -> tuple[list[tuple[Path, int]], set[str]]:
    """Return the masks with their `_mask_depth`, and the photos' stems.

    The root's own name counts only `with_root`: a dataset may well be called "masks".
    """
    masks, photos = [], []
    for folder, names in tree.images.items():
        depth = _mask_depth(folder, tree.root if with_root else tree.root / "_")
        for name in names:
            if name.lower().endswith(_LOSSLESS) and (
                depth is not None or _MASK_ENDING.search(name[: name.rfind(".")])
            ):
                masks.append((folder / name, depth or 0))
            else:
                photos.append(name)
    return masks, set(map(stem_of, photos))


def _prefixes(stem: str) -> Iterator[tuple[str, str]]:
    for separator in reversed(list(re.finditer(r"[-_. ]", stem))):
        yield stem[: separator.start()], stem[separator.end() :]


def _class_in(text: str) -> str | None:
    words = [word for word in re.split(r"[-_. ]", text) if word and not word.isdigit()]
    generic = re.compile(rf"({_WORDS}|inst|obj|object)s?\d*", re.IGNORECASE)
    return "_".join(word for word in words if not generic.fullmatch(word)) or None


def describe(path: Path, depth: int, photos: set[str]) -> MaskFile:
    """A mask is named after its photo, or lies in a folder that is."""
    between = [parent.name for parent in path.parents[:depth]]
    owners = [parent.name for parent in path.parents[: depth + 2] if stem_of(parent.name) in photos]
    named = [name for name in between if name not in owners and not split_named(name)]
    class_name = named[0] if named else None
    stem, whole = path.stem, _MASK_ENDING.sub("", path.stem)
    if owners and stem_of(whole) != stem_of(owners[0]):
        return MaskFile(path, stem_of(owners[0]), False, class_name)
    if stem_of(whole) not in photos:
        for prefix, rest in _prefixes(stem):
            if stem_of(prefix) in photos:
                return MaskFile(path, stem_of(prefix), False, class_name or _class_in(rest))
    return MaskFile(path, stem_of(whole), True, class_name)
