"""Telling mask files from photos, and finding the photo that each mask belongs to."""

import re
from collections.abc import Iterator
from enum import Enum
from pathlib import Path, PurePath
from typing import NamedTuple

from anydet.data.discovery.image_finder import stem_of
from anydet.data.discovery.tree import Tree, split_named, split_of
from anydet.data.formats.masks.pixels import is_flat

_WORDS = "mask|label|annotation|annot|anno|ann|instance|segmentation|semantic|seg|gt|ground.?truth"
_JOINED = r"(train|val|valid|test)(annot|annotation|label|mask|gt)s?"  # as in trainannot
_MASK_FOLDER = re.compile(rf"mask|segmentation|(^|[^a-z])(({_WORDS})s?|{_JOINED})($|[^a-z])", re.I)
_MASK_ENDING = re.compile(rf"[-_. ]({_WORDS})s?(ids?)?$", re.IGNORECASE)
_PREVIEWS = re.compile("visuali[sz]|(?<![a-z])(viz|overlays?|previews?)(?![a-z])", re.IGNORECASE)
_FACES = re.compile("(with|without|no|incorrect).?mask|masked", re.IGNORECASE)
_LOSSLESS = (".png", ".bmp", ".tif", ".tiff", ".gif")
_JPEG = (".jpg", ".jpeg")


class Role(Enum):
    """What the name of a map, or of its folder, says that its values are."""

    CLASSES = "class", "classes", "semantic"
    OBJECTS = "object", "objects", "instance", "instances", "inst"


class MaskFile(NamedTuple):
    """A picture that holds labels, and the photo that they are for."""

    path: Path
    photo: str  # its stem
    is_id_map: bool  # or else it holds one object
    class_name: str | None
    role: Role | None = None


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
    return any(
        _MASK_FOLDER.search(folder.name)
        or any(n.lower().endswith(_LOSSLESS) or "mask" in n for n in names)
        for folder, names in tree.images.items()
    ) or any(_mask_depth(folder, tree.root) is not None for folder in tree.images)


def split_of_masks(folder: Path, tree: Tree) -> str | None:
    """The split that a folder of masks is named for."""
    if not tree.holds(folder):
        return None
    relative = folder.relative_to(tree.root).as_posix()
    return split_of(PurePath(re.sub(_JOINED, r"\1", relative, flags=re.IGNORECASE)))


def _masks_among(folder: Path, names: list[str], in_mask_folder: bool) -> list[str]:
    named = [n for n in names if in_mask_folder or _MASK_ENDING.search(n[: n.rfind(".")])]
    if lossless := [name for name in named if name.lower().endswith(_LOSSLESS)]:
        return lossless
    # A JPEG is a photo, wherever it lies, unless it looks like a mask.
    jpegs = [name for name in named if name.lower().endswith(_JPEG)]
    jpegs = [name for name in jpegs if _MASK_ENDING.search(name[: name.rfind(".")])] or jpegs
    sample = jpegs[:: len(jpegs) // 3 + 1]
    return (
        jpegs if not _FACES.search(folder.name) and all(is_flat(folder / n) for n in sample) else []
    )


def sort_files(tree: Tree, with_root: bool) -> tuple[list[tuple[Path, int]], set[str]]:
    """Return the masks with their `_mask_depth`, and the photos' stems.

    The root's own name counts only `with_root`: a dataset may well be called "masks".
    """
    masks, photos = [], []
    for folder, names in tree.images.items():
        depth = _mask_depth(folder, tree.root if with_root else tree.root / "_")
        if depth is not None and _PREVIEWS.search(folder.name):
            continue
        own = dict.fromkeys(_masks_among(folder, names, depth is not None))
        masks += [(folder / name, depth or 0) for name in own]
        photos += [name for name in names if name not in own]
    return masks, set(map(stem_of, photos))


def _prefixes(stem: str) -> Iterator[tuple[str, str]]:
    for separator in reversed(list(re.finditer(r"[-_. ]", stem))):
        yield stem[: separator.start()], stem[separator.end() :]


def _class_in(text: str) -> str | None:
    words = [word for word in re.split(r"[-_. ]", text) if word and not word.isdigit()]
    generic = re.compile(rf"({_WORDS}|inst|obj|object)s?\d*", re.IGNORECASE)
    return "_".join(word for word in words if not generic.fullmatch(word)) or None


def _role_in(name: str) -> Role | None:
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    roles = [role for role in Role if not set(role.value).isdisjoint(words)]
    return roles[0] if len(roles) == 1 else None


def describe(path: Path, depth: int, photos: set[str]) -> MaskFile:
    """A mask is named after its photo, or lies in a folder that is."""
    between = [parent.name for parent in path.parents[:depth]]
    owners = [parent.name for parent in path.parents[: depth + 2] if stem_of(parent.name) in photos]
    named = [name for name in between if name not in owners and not split_named(name)]
    named = [name for name in named if not any(name.lower() in role.value for role in Role)]
    class_name = named[0] if named else None
    stem, whole = path.stem, _MASK_ENDING.sub("", path.stem)
    if owners and stem_of(whole) != stem_of(owners[0]):
        return MaskFile(path, stem_of(owners[0]), False, class_name)
    if stem_of(whole) not in photos:
        for prefix, rest in _prefixes(stem):
            if stem_of(prefix) in photos:
                return MaskFile(path, stem_of(prefix), False, class_name or _class_in(rest))
    places = stem[len(whole) :], *(parent.name for parent in path.parents[: depth + 1])
    role = next(filter(None, map(_role_in, places)), None)
    return MaskFile(path, stem_of(whole), True, class_name, role)
