"""Telling which files are in a format from their first bytes, without losing the damaged ones."""

import re
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path

from anydet.datasets.formats.parsing.split_lists import split_of_list
from anydet.datasets.formats.parsing.text_files import START_BYTES, read_start
from anydet.datasets.tree import Source, Tree, stem_of

CLASS_LISTS = ("classes.txt", "_classes.txt", "labels.txt", "names.txt", "predefined_classes.txt")

_PROSE = re.compile(r"(readme|licen[cs]e|notes?(?=\.))(?P<rest>.*)\.txt", re.IGNORECASE)
_BLANK = "\0 \t\r\n"
_MARKS = {".json": "{}[]", ".xml": "<>"}  # that a file starts and ends with


def written_starts(folder: Path, names: Iterable[str], count: int = 5) -> list[str]:
    """The starts of the first `count` of these files that are not blank."""
    return list(islice(filter(None, (read_start(folder / n).strip(_BLANK) for n in names)), count))


def label_texts(tree: Tree, fits: Callable[[str], object]) -> dict[Path, list[str]]:
    """Each folder's text files, less the class lists, split lists and prose among them.

    A name alone never decides: `license_1.txt` and `classes.txt` may well label a photo.
    """

    def is_labels(folder: Path, name: str) -> bool:
        prose = _PROSE.fullmatch(name)
        if not (prose or name.lower() in CLASS_LISTS or split_of_list(name)):
            return True
        start, has_image = read_start(folder / name).strip(_BLANK), stem_of(name[:-4]) in tree.stems
        if prose and prose["rest"]:
            return has_image or bool(start and fits(start))
        return has_image and bool(not start or fits(start))

    return {
        folder: own
        for folder, names in tree.by_folder(".txt").items()
        if (own := [name for name in names if is_labels(folder, name)])
    }


def files_per_image(tree: Tree, suffix: str, fits: Callable[[str], object]) -> list[Path]:
    """The files in the folders where the start of some file `fits` a format.

    A split's folder of blank files is taken with them, so that it is not passed over in silence.
    """
    by_folder = label_texts(tree, fits) if suffix == ".txt" else tree.by_folder(suffix)
    starts = {folder: written_starts(folder, names) for folder, names in by_folder.items()}
    folders = [folder for folder in by_folder if any(map(fits, starts[folder]))]
    if not folders:
        return []
    splits = {None, *(tree.split_at(f) for f in folders)}
    folders += [f for f in by_folder if not starts[f] and tree.split_at(f) not in splits]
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
            split = tree.split_at(path)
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
