"""The files under a folder, and those that a source names."""

import glob
import os
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from ..errors import UserError
from .addresses import Address, is_address
from .cameras import is_camera
from .file_kinds import LABEL_SUFFIXES, is_hidden, is_image_or_labels, suffix_of
from .path_lengths import SHORTER_DATA_FOLDER, check_length, paths_are_limited

_OUR_OUTPUTS = {"metrics.json", "audit.json", "export.json"}
_TEXT_SUFFIXES = LABEL_SUFFIXES | {".md", ".html", ".log", ".ini", ".xmp", ".aae", ".srt"}


def _check_lengths(folder: Path, subfolders: Iterable[str], files: Iterable[str]) -> None:
    """A walk would pass over such a folder in silence, and such labels would count as absent."""
    if paths_are_limited():
        for name in subfolders:
            check_length(folder / name, SHORTER_DATA_FOLDER, room=len(r"\*.*"))
        for name in files:
            check_length(folder / name, SHORTER_DATA_FOLDER)


def walk(root: Path, pattern: str | None = None) -> dict[Path, list[str]]:
    """The sorted file names of each folder, without hidden files, litter and anydet's outputs.

    With a `pattern`, it is only the files of `root` itself whose names match.
    """
    folders = {}
    ancestry: dict[Path, tuple[Path, ...]] = {}
    for name, subfolders, files in os.walk(root, followlinks=True):
        folder = Path(name)
        if pattern:
            matches = sorted(file for file in files if fnmatchcase(file, pattern))
            _check_lengths(folder, (), matches)
            return {folder: matches}
        above, real = ancestry.get(folder.parent, ()), folder.resolve()
        is_run = "config.yaml" in files and not _OUR_OUTPUTS.isdisjoint(files)
        if real in above or (is_run and above):  # a link that leads back up, or our outputs
            subfolders.clear()
            continue
        ancestry[folder] = (*above, real)
        subfolders[:] = sorted(s for s in subfolders if not is_hidden(s))
        folders[folder] = sorted(file for file in files if file[0] != ".")
        _check_lengths(folder, subfolders, filter(is_image_or_labels, folders[folder]))
    return folders


def is_text(name: str) -> bool:
    """Whether a file holds labels or other text, and so no image."""
    return suffix_of(name) in _TEXT_SUFFIXES


def _closed_subfolders(folder: Path) -> list[Path]:
    """A walk passes over these in silence."""
    with os.scandir(folder) as entries:
        subfolders = [Path(each) for each in entries if each.is_dir() and not is_hidden(each.name)]
    return [each for each in subfolders if not os.access(each, os.R_OK | os.X_OK)]


def _files_under(root: Path) -> list[Path]:
    files = []
    for folder, names in walk(root).items():
        files += [*(folder / name for name in names), *_closed_subfolders(folder)]
    return files


def find_images(source: str) -> tuple[Path, list[str]]:
    """Return a folder, and the sorted paths within it. `source` is a file, a folder or a glob."""
    if is_camera(source):
        shown = Address.parse(source) if is_address(source) else source
        raise UserError(
            f"source={shown} is no file or folder. Of the commands, only predict watches a camera "
            "or a stream."
        )
    path = Path(os.path.normpath(Path(source).expanduser().absolute()))
    if path.is_file():
        root, files = path.parent, [path]
    elif path.is_dir():
        root, files = path, _files_under(path)
    else:
        # What exists is taken as it is spelled, so a folder's name may hold brackets.
        root = next(parent for parent in path.parents if parent.is_dir())
        pattern = str(path.relative_to(root))
        if not any(character in pattern for character in "*?["):
            raise UserError(f"source={source} does not exist. Give a file, a folder or a glob.")
        matches = (root / name for name in glob.iglob(pattern, root_dir=root, recursive=True))  # noqa: PTH207
        files = [file for file in matches if not file.is_dir()]
        for file in files:
            check_length(file, "Move the images to a shorter folder")
    if all(is_text(file.name) for file in files):
        raise UserError(f"source={source} holds no images. Check the path.")
    names = (str(file.relative_to(root)).replace(os.sep, "/") for file in files)
    return root, sorted(names)
