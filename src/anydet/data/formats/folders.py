"""Class folders: `ROOT/CLASS/image.jpg`, or `ROOT/SPLIT/CLASS/image.jpg`."""

import re
from pathlib import Path

from anydet.data.audit.findings import Problem
from anydet.data.discovery.tree import Source, Tree, split_named
from anydet.data.formats import LabelFormat, Reading, register_format


def _images_by_subfolder(tree: Tree, parent: Path) -> dict[str, list[Path]]:
    images: dict[str, list[Path]] = {}
    for folder, names in tree.images.items():
        if parent in folder.parents:
            subfolder = folder.relative_to(parent).parts[0]
            images.setdefault(subfolder, []).extend(folder / name for name in names)
    return images


def discover(tree: Tree) -> list[Source]:
    """The folders whose subfolders are classes."""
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


def read(source: Source, reading: Reading) -> None:
    """Add each image, with the class that its folder names."""
    builder = reading.builder
    loose = reading.tree.images.get(source.path, ())
    builder.findings.note(Problem.UNLABELLED_IMAGE, *(str(source.path / name) for name in loose))
    for name, paths in _images_by_subfolder(reading.tree, source.path).items():
        label = builder.add_class(name)
        for path in paths:
            row = builder.add_image(path.relative_to(source.path).as_posix(), str(path))
            builder.add_object(row, label, name)


FOLDERS = register_format(LabelFormat("folders", discover, read, has_boxes=False))
