"""Telling mask files from photos, and finding the photo that each mask belongs to."""

import re
from enum import Enum
from pathlib import Path, PurePath
from typing import NamedTuple

from anydet.datasets.formats.masks.pairing import similar_names
from anydet.datasets.formats.masks.pixels import is_flat
from anydet.datasets.formats.masks.unnamed import LOSSLESS, look_like_masks, unnamed_masks
from anydet.datasets.tree import Tree, split_named, split_of, stem_of, words_of
from anydet_runtime.errors import UserError

_WORDS = "mask|label|annotation|annot|anno|ann|instance|segmentation|semantic|seg|gt|ground.?truth"
_JOINED = r"(train|val|valid|test)(annot|annotation|label|mask|gt)s?"  # as in trainannot
_MASK_FOLDER = re.compile(rf"mask|segmentation|(^|[^a-z])(({_WORDS})s?|{_JOINED})($|[^a-z])", re.I)
_MASK_ENDING = re.compile(rf"[-_. ]({_WORDS})s?(ids?)?$", re.IGNORECASE)
_MASK_START = re.compile(r"(mask|gt)s?($|[-_. \d])", re.IGNORECASE)
_ONLY_MASK = re.compile(rf"({_WORDS})s?", re.IGNORECASE)
_PREVIEWS = re.compile("visuali[sz]|(?<![a-z])(viz|overlays?|previews?)(?![a-z])", re.IGNORECASE)
_FACES = re.compile("(with|without|no|incorrect).?mask|masked", re.IGNORECASE)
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
    group: str | None = None  # the class folder that it shares with its photo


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
        or any(n.lower().endswith(LOSSLESS) or "mask" in n.lower() for n in names)
        for folder, names in tree.images.items()
    ) or any(_mask_depth(folder, tree.root) is not None for folder in tree.images)


def split_of_masks(folder: Path, tree: Tree) -> str | None:
    """The split that a folder of masks is named for."""
    if not tree.holds(folder):
        return None
    relative = folder.relative_to(tree.root).as_posix()
    return split_of(PurePath(re.sub(_JOINED, r"\1", relative, flags=re.IGNORECASE)))


def _is_named_as_mask(name: str) -> bool:
    stem = name[: name.rfind(".")]
    # As PNG, mask_1 is told by its pixels: it may as well show a face.
    starts = name.lower().endswith(_JPEG) and _MASK_START.match(stem)
    return bool(_MASK_ENDING.search(stem) or _ONLY_MASK.fullmatch(stem) or starts)


def _masks_among(folder: Path, names: list[str], in_mask_folder: bool) -> list[str]:
    named = list(filter(_is_named_as_mask, names))
    if in_mask_folder:  # all but a.png beside a_mask.png
        photos = {_MASK_ENDING.sub("", stem_of(name)) for name in named} - set(map(stem_of, named))
        named = [name for name in names if stem_of(name) not in photos]
    if lossless := [name for name in named if name.lower().endswith(LOSSLESS)]:
        return lossless
    # A JPEG is a photo, wherever it lies, unless it looks like a mask.
    jpegs = [name for name in named if name.lower().endswith(_JPEG)]
    jpegs = list(filter(_is_named_as_mask, jpegs)) or jpegs
    sample = jpegs[:: len(jpegs) // 3 + 1]
    return (
        [] if _FACES.search(folder.name) or not all(is_flat(folder / n) for n in sample) else jpegs
    )


class Files(NamedTuple):
    """A tree's images, sorted into masks and photos."""

    masks: dict[Path, int]  # each with its `_mask_depth`
    photos: dict[Path, list[str]]  # the names in each folder
    unnamed: set[Path]  # the masks that no name shows to be such

    @property
    def stems(self) -> set[str]:
        """Those of the photos."""
        return {stem_of(name) for names in self.photos.values() for name in names}

    @property
    def sample(self) -> list[Path]:
        """A few of the masks."""
        return list(self.masks)[:: len(self.masks) // 5 + 1]


def sort_files(tree: Tree, with_root: bool) -> Files:
    """The root's own name counts only `with_root`: a dataset may well be called "masks"."""
    masks, photos = dict[Path, int](), {}
    for folder, names in tree.images.items():
        depth = _mask_depth(folder, tree.root if with_root else tree.root / "_")
        if depth is not None and _PREVIEWS.search(folder.name):
            continue
        own = dict.fromkeys(_masks_among(folder, names, depth is not None))
        masks |= {folder / name: depth or 0 for name in own}
        photos[folder] = [name for name in names if name not in own]
    are_named = 10 * len(masks) > sum(map(len, photos.values()))  # and not a stray label.png
    if are_named or not (unnamed := unnamed_masks(photos)):
        return Files(masks, photos, set())
    photos = {f: [n for n in names if f / n not in unnamed] for f, names in photos.items()}
    return Files(dict.fromkeys(sorted(unnamed), 0), photos, unnamed)


def _class_in(text: str) -> str | None:
    words = [word for word in re.split(r"[-_. ]", text) if word and not word.isdigit()]
    generic = re.compile(rf"({_WORDS}|inst|obj|object)s?\d*", re.IGNORECASE)
    return "_".join(word for word in words if not generic.fullmatch(word)) or None


def _role_in(name: str) -> Role | None:
    words = words_of(name)
    roles = [role for role in Role if not set(role.value).isdisjoint(words)]
    return roles[0] if len(roles) == 1 else None


def _describe(path: Path, depth: int, photos: set[str]) -> MaskFile:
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
        for separator in reversed(list(re.finditer(r"[-_. ]", stem))):
            prefix, rest = stem[: separator.start()], stem[separator.end() :]
            if stem_of(prefix) in photos:
                if not re.fullmatch("[a-zA-Z]", rest):
                    return MaskFile(path, stem_of(prefix), False, class_name or _class_in(rest))
                whole = prefix  # CamVid's a_L.png
                break
    places = stem[len(whole) :], *(parent.name for parent in path.parents[: depth + 1])
    role = next(filter(None, map(_role_in, places)), None)
    return MaskFile(path, stem_of(whole), True, class_name, role)


def _class_folders(masks: list[Path], photos: dict[Path, list[str]]) -> dict[Path, str]:
    """The class of each folder, if masks lie beside their photos in class folders."""
    folders = {mask.parent for mask in masks}
    if not (folders and all(map(photos.get, folders))):
        return {}
    shared = set.intersection(*(set(folder.parts) for folder in folders))
    own = {f: [p for p in f.parts if p not in shared and not split_named(p)] for f in folders}
    # Numbered folders are patients, days or videos.
    if all(len(names) == 1 and not re.search(r"\d", names[0]) for names in own.values()):
        return {folder: names[0] for folder, names in own.items()}
    return {}


def describe(masks: dict[Path, int], around: Files) -> dict[Path, MaskFile]:
    """Pair masks, each with its `_mask_depth`, with the photos that are `around`."""
    photos = around.stems
    found = {path: _describe(path, depth, photos) for path, depth in masks.items()}
    strays = [mask for mask in found.values() if mask.photo not in photos]
    free = photos - {mask.photo for mask in found.values()}
    similar = similar_names({stem_of(mask.path.name) for mask in strays}, free) if strays else {}
    for mask in strays:
        photo = similar.get(stem_of(mask.path.name), mask.photo)
        if _ONLY_MASK.fullmatch(mask.path.stem):  # a folder for each photo, with its mask.png
            beside = [n for n in around.photos.get(mask.path.parent, ()) if not _PREVIEWS.search(n)]
            photo = stem_of(beside[0]) if len(beside) == 1 else mask.photo
        found[mask.path] = mask._replace(photo=photo)
    if groups := _class_folders(list(around.unnamed), around.photos):
        return {path: mask._replace(group=groups.get(path.parent)) for path, mask in found.items()}
    return found


def masks_in(tree: Tree) -> dict[Path, MaskFile]:
    """The masks under a tree's root, which no format may take for photos."""
    if not may_hold_masks(tree):
        return {}
    files = sort_files(tree, with_root=False)
    if not any(map(is_flat, files.sample)):
        return {}
    masks, photos = describe(files.masks, files), files.stems
    return masks if not photos or any(masks[path].photo in photos for path in files.sample) else {}


def refuse_unpaired_masks(tree: Tree) -> None:
    """Stop at files that are named as masks and look so, where `masks_in` has found no photos."""
    if not may_hold_masks(tree):
        return
    files = sort_files(tree, with_root=False)
    photos = [folder / names[0] for folder, names in files.photos.items() if names]
    if len(files.masks) > 1 and look_like_masks(list(files.masks)) and not look_like_masks(photos):
        raise UserError(
            f"{next(iter(files.masks))} is a mask, and no photo's name goes with it. Name each "
            "mask after its photo, as in a.jpg and masks/a.png, or move the masks away."
        )
