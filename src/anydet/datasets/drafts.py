"""The record of the pre-labels that `predict` wrote, by which a dataset's loader knows them again.

It lies in the pre-labels' folder. A copy lies in the cache, for labels that come back from a
labelling tool in another folder.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from anydet.storage.atomic import write_text
from anydet.storage.cache import cache_root, short_hash
from anydet_runtime.errors import UserError

_FILE_NAME, _IN_CACHE = ".prelabels", "prelabels"
LIST_NAME, CHECKED_COLUMN = "label_next.csv", "checked"  # beside the pre-labels' folder
LABELME_STAMP = "predicted"  # a key of LabelMe's files, which it keeps when it saves them


class DraftObject(msgspec.Struct, array_like=True):
    """One predicted object, or a classifier's answer."""

    name: str  # of its class
    corners: tuple[float, float, float, float] | None = None
    outline_area: float | None = None
    points: dict[str, tuple[float, float]] = {}  # by their names; all are visible


class DraftImage(msgspec.Struct, array_like=True):
    """An image's pre-labels."""

    name: str  # as in label_next.csv
    digest: int
    height: int
    width: int
    objects: list[DraftObject]


class Draft(msgspec.Struct):
    """The pre-labels of one `predict`, which wrote them for `tool` in `folder`.

    With `only_masks`, they are the masks that `label` has drawn in boxes that it was given.
    """

    folder: str
    tool: str
    images: list[DraftImage]
    only_masks: bool = False


def outline_area(parts: Iterable[np.ndarray]) -> float:
    """The area of polygons [n, 2]. Joining them by bridges without width does not change it."""
    return sum(
        abs(float(x @ np.roll(y, 1) - y @ np.roll(x, 1))) / 2 for x, y in map(np.transpose, parts)
    )


def outlined_object(name: str, parts: Sequence[np.ndarray]) -> DraftObject:
    """The record of an object of these polygons [n, 2]."""
    points = np.concatenate(parts)
    corners = np.concatenate((points.min(0), points.max(0))).round(3).tolist()
    return DraftObject(name, tuple(corners), round(outline_area(parts), 3))


def _ticked(content: Mapping[str, Any]) -> list[str]:
    return sorted(name for name, is_set in (content.get("flags") or {}).items() if is_set)


def _point_marks(shape: Mapping[str, Any]) -> list[Any]:
    """The places in which a person may call a point hidden."""
    marks = *_ticked(shape), shape.get("description"), shape.get("difficult")
    return list(filter(None, marks)) if shape.get("shape_type") == "point" else []


def labelme_stamp(content: Mapping[str, Any]) -> str:
    """A hash of the labels in a LabelMe file, which saving them unchanged keeps."""
    shapes = [
        (
            shape["label"],
            np.round(np.array(shape["points"], float), 2).tolist(),
            *_point_marks(shape),
        )
        for shape in content.get("shapes") or ()
    ]
    labels = json.dumps([_ticked(content), sorted(map(json.dumps, shapes))])
    return hashlib.blake2b(labels.encode(), digest_size=8).hexdigest()


def write_draft(draft: Draft) -> None:
    """Store the record. A cache that cannot be written only costs the copy."""
    text = json.dumps(msgspec.to_builtins(draft))  # which takes names that are not UTF-8
    write_text(Path(draft.folder, _FILE_NAME), text)
    with suppress(OSError):
        write_text(cache_root() / _IN_CACHE / short_hash(draft.folder, text), text)


def _read(path: Path) -> Draft:
    return msgspec.convert(json.loads(path.read_bytes()), Draft)


def drafts_around(folders: Iterable[Path]) -> Iterator[Draft]:
    """The drafts that these folders are part of, each with the place where it now is."""
    above = {place for folder in folders for place in (folder, *folder.parents)}
    for path in (place / _FILE_NAME for place in sorted(above)):
        if path.is_file():
            try:
                yield msgspec.structs.replace(_read(path), folder=str(path.parent))
            except (OSError, ValueError) as error:
                raise UserError(
                    f"{path} cannot be read, so pre-labels cannot be told from corrected labels. "
                    "Restore or delete it."
                ) from error


def drafts_in_cache() -> Iterator[Draft]:
    """Every draft that was written on this machine, since the cache was last deleted."""
    for path in sorted((cache_root() / _IN_CACHE).glob("*")):
        with suppress(OSError, ValueError):
            yield _read(path)
