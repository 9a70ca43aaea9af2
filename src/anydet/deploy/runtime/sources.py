"""The image and video files that `source=` names."""

import glob
import os
from pathlib import Path

from anydet.data.discovery.tree import Tree
from anydet.deploy.runtime.frames import VIDEO_SUFFIXES
from anydet.errors import UserError
from anydet.storage.files import IMAGE_SUFFIXES, suffix_of
from anydet.storage.path_lengths import check_length

_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES


def _images_under(root: Path) -> list[Path]:
    folders = Tree(root).folders.items()
    return [folder / n for folder, names in folders for n in names if suffix_of(n) in _SUFFIXES]


def find_images(source: str) -> tuple[Path, list[str]]:
    """Return a folder, and the sorted paths within it. `source` is a file, a folder or a glob."""
    path = Path(os.path.normpath(Path(source).expanduser().absolute()))
    if path.is_file():
        return path.parent, [path.name]
    if path.is_dir():
        root, files = path, _images_under(path)
    else:
        # What exists is taken as it is spelled, so a folder's name may hold brackets.
        root = next(parent for parent in path.parents if parent.is_dir())
        pattern = str(path.relative_to(root))
        if not any(character in pattern for character in "*?["):
            raise UserError(f"source={source} does not exist. Give a file, a folder or a glob.")
        matches = (root / name for name in glob.iglob(pattern, root_dir=root, recursive=True))  # noqa: PTH207
        images = [file for file in matches if suffix_of(file.name) in _SUFFIXES]
        for file in images:
            check_length(file, "Move the images to a shorter folder")
        files = [file for file in images if file.is_file()]
    if not files:
        raise UserError(f"source={source} holds no images. Check the path.")
    names = (str(file.relative_to(root)).replace(os.sep, "/") for file in files)
    return root, sorted(names)
