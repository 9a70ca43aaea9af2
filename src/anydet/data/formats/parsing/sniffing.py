"""Telling which files are in a format from their first bytes, without losing the damaged ones."""

import re
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path

from anydet.data.discovery.tree import Source, Tree, split_of
from anydet.data.formats.parsing.text_files import START_BYTES, read_start

_BLANK = "\0 \t\r\n"
_MARKS = {".json": "{}[]", ".xml": "<>"}  # that a file starts and ends with


def written_starts(folder: Path, names: Iterable[str], count: int = 5) -> list[str]:
    """The starts of the first `count` of these files that are not blank."""
    return list(islice(filter(None, (read_start(folder / n).strip(_BLANK) for n in names)), count))


def files_per_image(tree: Tree, suffix: str, fits: Callable[[str], object]) -> list[Path]:
    """The files in the folders where the start of some file `fits` a format.

    A split's folder of blank files is taken with them, so that it is not passed over in silence.
    """
    by_folder = tree.by_folder(suffix)
    starts = {folder: written_starts(folder, names) for folder, names in by_folder.items()}
    folders = [folder for folder in by_folder if any(map(fits, starts[folder]))]
    if not folders:
        return []
    splits = {None, *(tree.source(f).split for f in folders if tree.holds(f))}
    folders += [f for f in by_folder if not starts[f] and tree.source(f).split not in splits]
    return [folder / name for folder in folders for name in by_folder[folder]]


def _is_damaged(path: Path) -> bool:
    """Whether a file is blank, or as JSON or XML lacks its start or its end."""
    start = read_start(path).strip(_BLANK)
    if start in ("", "{}", "[]"):
        return True
    if not (marks := _MARKS.get(path.suffix.lower())):
        return False
    is_whole = path.stat().st_size >= START_BYTES or start[-1] in marks
    return not (start[0] in marks and is_whole)


def with_damaged(tree: Tree, sources: list[Source], suffix: str) -> list[Source]:
    """Add the empty or cut-off files of the splits that `sources` lacks, to be named on reading."""
    if not sources or tree.root.is_file():
        return sources
    splits, damaged = {None, *(source.split for source in sources)}, []
    own = {source.path for source in sources}
    homes = {path.parent for path in own}
    for folder, names in tree.by_folder(suffix).items():
        for path in (folder / name for name in names if len(names) < 20):
            split = split_of(path.relative_to(tree.root))
            if split in splits or path in own:
                continue
            is_namesake = _unsplit(path) in map(_unsplit, own)
            # Any text is a valid table. A competition's test table has no labels, by design.
            is_odd_table = suffix == ".csv" and is_namesake and split != "test"
            if is_odd_table or ((is_namesake or folder in homes) and _is_damaged(path)):
                damaged.append(Source(split, path))
    return sources + damaged


def _unsplit(path: Path) -> str:
    return re.sub("train(ing)?|val(id(ation)?)?|test(ing)?", "", path.name.lower())
