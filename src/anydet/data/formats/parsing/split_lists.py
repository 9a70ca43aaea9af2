"""Splits that `ImageSets` lists by name, as in Pascal's mask layout and in KITTI."""

from collections.abc import Callable
from pathlib import Path

from anydet.data.discovery.image_finder import stem_of
from anydet.data.discovery.tree import Source, Tree
from anydet.data.formats.parsing.text_files import read_text

LIST_NAMES = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}


def listed_sources(tree: Tree, files: list[Path], stem: Callable[[Path], str]) -> list[Source]:
    """A source per list that names some of `files`, by the `stem` of their image.

    It is empty unless one of the lists is for training.
    """
    sources = []
    for path in tree.files(".txt"):
        place = path.parent.as_posix().lower()
        split = LIST_NAMES.get(path.stem.lower())
        if split and place.endswith(("/imagesets", "/imagesets/segmentation")):
            lines = (line.strip().replace("\\", "/") for line in read_text(path).splitlines())
            names = {stem_of(line.rpartition("/")[2]) for line in lines if line}
            top = Path(path.as_posix()[: place.rindex("/imagesets")])
            own = [file for file in files if stem(file) in names and file.is_relative_to(top)]
            # KITTI's test images have no labels, and the same names as the training images.
            if own and not (split == "test" and tree.source(own[0].parent).split == "train"):
                sources.append(Source(split, path, tuple(own)))
    return sources if any(source.split == "train" for source in sources) else []
