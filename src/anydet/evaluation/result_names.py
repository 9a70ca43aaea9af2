"""Finding the image and the class that an entry of a results file speaks of.

Names decide where an entry has them, since two files seldom number things alike.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from anydet.datasets.formats.coco import id_key
from anydet.datasets.index import Index
from anydet.datasets.names import class_name
from anydet_runtime.errors import first_few
from anydet_runtime.structures import LabelMap

Entry = Mapping[str, Any]
_Parts = tuple[str, ...]


def _parts(path: str, with_extension: bool) -> _Parts:
    *folders, name = class_name(path).casefold().replace("\\", "/").split("/")
    name = name if with_extension else name.rpartition(".")[0] or name
    return *(each for each in folders if each not in ("", ".")), name


def _endings(path: _Parts) -> list[_Parts]:
    """The path without its first 0, 1, ... folders."""
    return [path[n:] for n in range(len(path))]


def _candidates(
    names: Iterable[str], files: Sequence[str], with_extension: bool, same_folders: bool
) -> dict[str, list[int]]:
    """The rows of the `files` that end most like each name.

    With `same_folders`, one of the two paths must be the end of the other.
    """
    whole, endings = defaultdict(list), defaultdict(list)
    for row, file in enumerate(files):
        whole[path := _parts(file, with_extension)].append(row)
        for ending in _endings(path):
            endings[ending].append(row)
    found = {}
    for name in names:
        own, *shorter = _endings(_parts(name, with_extension))
        tried = endings.get(own), *((whole if same_folders else endings).get(x) for x in shorter)
        if rows := next(filter(None, tried), None):
            spelt = [row for row in rows if files[row].endswith(name.rpartition("/")[2])]
            found[name] = spelt or rows
    return found


class ImageFinder:
    """The rows of the images that `entries` name.

    Args:
        left_out: labelled images that are not scored

    Attributes:
        unlabelled: the file names that belong to no labelled image, and have been passed over
    """

    def __init__(self, index: Index, entries: Sequence[Entry], left_out: Index | None) -> None:
        parts = [index, left_out] if left_out else [index]
        ids = [id_key(part.image_id(row)) for part in parts for row in range(len(part))]
        self._scored, self._rows = len(index), {key: row for row, key in enumerate(ids)}
        self._files = [file for part in parts for file in part.all_files()]
        self.entries = entries
        self._taken: dict[int, str] = {}
        self.unlabelled: dict[str, None] = {}
        names = {name for entry in entries if (name := self._name(entry))}
        ways = ((True, True), (False, True), (True, False), (False, False))
        matches = (_candidates(names, self._files, *way) for way in ways if names)
        self._by_name = next(filter(None, matches), {})

    def _name(self, entry: Entry) -> str | None:
        """Many tools give a file's name as its id."""
        name, key = entry.get("file_name"), entry.get("image_id")
        if not name and isinstance(key, str) and id_key(key) not in self._rows:
            name = key
        return str(name) if name else None

    def _row_of_name(self, name: str, key: object) -> int:
        rows = self._by_name[name]
        if key is not None and self._rows.get(id_key(key)) in rows:
            return self._rows[id_key(key)]
        if len(rows) > 1:
            files = first_few([self._files[row] for row in rows])
            raise ValueError(f"file_name {name} may be any of {files}")
        if (other := self._taken.setdefault(rows[0], name)) != name:
            raise ValueError(f"file_name {name} and {other} both stand for {self._files[rows[0]]}")
        return rows[0]

    def row(self, entry: Entry) -> int | None:
        """None for an image that is not scored. Raises ValueError if the entry fits none."""
        name, key = self._name(entry), entry.get("image_id")
        if name in self._by_name and not entry.get("frame"):  # labels are of a file's first page
            row = self._row_of_name(str(name), key)
        elif entry.get("file_name") and self._by_name:
            self.unlabelled[str(name)] = None
            return None
        elif entry.get("file_name"):
            raise ValueError(
                f"neither its file_name {name} nor any other is in the labels that it is scored "
                f"on, which have {first_few(self._files)}"
            )
        elif (row := self._rows.get(id_key(entry["image_id"]), -1)) < 0:
            raise ValueError(f"image_id {key} is not in the labels that it is scored on")
        return row if row < self._scored else None


class ClassFinder:
    """The names, as the scored labels spell them, of the classes that entries name.

    Args:
        own: the classes as the label files name and number them
        class_map: `data.class_map`, which leads from those to `scored`
        chosen: whether `data.classes` has left out some on purpose

    Attributes:
        unknown: the names that the labels lack
    """

    def __init__(
        self, scored: LabelMap, own: LabelMap, class_map: Mapping[str, str], chosen: bool
    ) -> None:
        self._by_id = {id_key(key): name for key, name in zip(own.ids, own.names, strict=True)}
        self._names = {name: name for name in (*scored.names, *own.names)} | dict(class_map)
        self._folded = {name.casefold(): final for name, final in self._names.items()}
        self._chosen = chosen
        self.unknown: dict[str, None] = {}

    def of_name(self, text: object) -> str:
        """A name that the labels lack stays as it is."""
        name = class_name(text)
        if final := self._names.get(name) or self._folded.get(name.casefold()):
            return final
        if not self._chosen:
            self.unknown[name] = None
        return name

    def name(self, entry: Entry) -> str | None:
        """Raises ValueError for an id that the labels lack, unless some classes were `chosen`."""
        name, key = entry.get("category_name"), entry.get("category_id")
        is_filler = str(name) == str(key) and str(name) not in self._names
        if name is not None and not is_filler:
            return self.of_name(name)
        if (key := id_key(entry["category_id"])) in self._by_id:
            return self._names[self._by_id[key]]
        if not self._chosen:
            raise ValueError(f"category_id {key} is not in the labels that it is scored on")
        return None
