"""Folders of background images in a YOLO dataset, which have no label files at all."""

import re
from collections.abc import Iterable
from pathlib import Path

from anydet.datasets.formats import Reading
from anydet.datasets.formats.parsing.image_finder import folders_of
from anydet.datasets.formats.yolo import project as yolo_project
from anydet.datasets.formats.yolo.project import path_parts
from anydet.datasets.tree import Source, Tree, best_fits, shared_start

_NEGATIVES = re.compile(r"(hard.?)?neg(atives?)?|backgrounds?|bg|empty|nothing|no.?objects?", re.I)


def _folders_at(place: str, tree: Tree) -> list[Path]:
    """The one folder whose path ends most like `place`, if there is one."""
    wanted = path_parts(place)[::-1]
    holding = {above for f in tree.images for above in (f, *f.parents) if tree.holds(above)}
    best = best_fits({f: shared_start(wanted, path_parts(str(f))[::-1]) for f in holding})
    return best if len(best) == 1 else []


def _has_labels(folder: Path, labels: Tree) -> bool:
    mirrored = Path(re.sub(r"(.*)/images(?=/|$)", r"\1/labels", folder.as_posix()))
    return any(place in labels.by_folder(".txt") for place in (folder, mirrored))


def negatives(source: Source, reading: Reading, labelled: Iterable[str]) -> list[Path]:
    """The images in folders without labels that the YAML includes, or that are named as empty.

    Any other such folder may hold objects that nobody has labelled yet.
    """
    tree, split = reading.images.tree, reading.images.split
    if tree is None:
        return []
    used = folders_of(labelled)
    if not (others := [f for f in tree.images if f not in used and tree.holds(f)]):
        return []
    places = yolo_project.split_places(reading.tree, [source.files[0].parent])
    homes = {s: [f for p in some for f in _folders_at(p, tree)] for s, some in places.items()}
    own = source.split or "train"
    if reading.settings.paths(split).annotations:  # the key may have picked a part of the split
        others = [folder for folder in others if not used.isdisjoint(folder.parents)]

    def is_background(folder: Path) -> bool:
        named = tree.split_at(folder)
        owners = [s for s, some in homes.items() if any(map(folder.is_relative_to, some))]
        if owners:
            return owners[0] == own and named in (None, own)
        return bool(_NEGATIVES.fullmatch(folder.name)) and (named or "train") == own

    chosen = [f for f in others if is_background(f) and not _has_labels(f, reading.tree)]
    return [folder / name for folder in chosen for name in tree.images[folder]]
