"""Class folders: `ROOT/CLASS/image.jpg`, or `ROOT/SPLIT/CLASS/image.jpg`."""

import re
from itertools import chain
from pathlib import Path

from anydet.datasets.findings import Problem
from anydet.datasets.formats import LabelFormat, Reading, register_format
from anydet.datasets.formats.masks.files import masks_in, refuse_unpaired_masks
from anydet.datasets.formats.parsing.split_lists import listed_sources, split_of_list
from anydet.datasets.tree import Source, Tree, split_named, stem_of


def _images_by_subfolder(tree: Tree, parent: Path) -> dict[str, list[Path]]:
    images: dict[str, list[Path]] = {}
    for folder, names in tree.images.items():
        if parent in folder.parents:
            subfolder = folder.relative_to(parent).parts[0]
            images.setdefault(subfolder, []).extend(folder / name for name in names)
    return images


def _parents_of_classes(tree: Tree) -> list[Source]:
    parent = tree.root
    while len(names := list(_images_by_subfolder(tree, parent))) == 1:
        if not _images_by_subfolder(tree, parent / names[0]):
            return []
        if split_named(names[0]) and len(_images_by_subfolder(tree, parent / names[0])) > 1:
            break
        parent /= names[0]  # an archive's own folder
    # "train" and "test tube" are also classes: a split is a folder of folders, among its kind.
    nested = [name for name in names if _images_by_subfolder(tree, parent / name)]
    splits = [name for name in nested if split_named(name)]
    others = [name for name in names if not split_named(name) and not re.search("pred", name)]
    if splits and len(others) < len(splits) + 1 and (len(splits) > 1 or not others):
        return [Source(split_named(name), parent / name) for name in splits]
    return [Source(None, parent)] if others or len(names) > 3 else []


def discover(tree: Tree) -> list[Source]:
    """The folders whose subfolders are classes, or the lists that divide one such folder."""
    sources = _parents_of_classes(tree)
    if len(sources) != 1 or not any(tree.files(".txt", named=split_of_list)):
        return sources
    images = chain.from_iterable(_images_by_subfolder(tree, sources[0].path).values())
    whole = [sources[0]._replace(files=tuple(images))]
    listed = listed_sources(tree, whole, lambda image: stem_of(image.name))
    return sources if listed == whole else listed


def read(source: Source, reading: Reading) -> None:
    """Add each image, with the class that its folder names."""
    builder, listed = reading.builder, set(source.files)
    parent = _parents_of_classes(reading.tree)[0].path if listed else source.path
    loose = reading.tree.images.get(parent, ())
    builder.findings.note(Problem.UNLABELLED_IMAGE, *(str(parent / name) for name in loose))
    if not (masks := masks_in(reading.tree)):
        refuse_unpaired_masks(reading.tree)
    for name, images in _images_by_subfolder(reading.tree, parent).items():
        if not (paths := [path for path in images if path not in masks]):
            continue
        label = builder.add_class(name)
        for path in filter(listed.__contains__, paths) if listed else paths:
            row = builder.add_image(path.relative_to(parent).as_posix(), str(path))
            builder.add_object(row, label, name)


FOLDERS = register_format(LabelFormat("folders", discover, read, has_boxes=False))
