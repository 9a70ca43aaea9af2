"""An audited index on disk. Its arrays are mapped, so all ranks and workers share one copy."""

import json
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, fields
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from anydet.datasets.findings import Findings
from anydet.datasets.index import Index
from anydet.datasets.ragged import Ragged, map_array
from anydet.storage.cache import CacheUnusable, cache_entry, short_hash
from anydet_runtime import inputs
from anydet_runtime.structures import LabelMap

Audited = tuple[Index, Findings]


@cache
def _code_stamp() -> str:
    """Another version of the readers may read the same files differently."""
    files = [*Path(__file__).parents[1].rglob("*.py"), *Path(inputs.__path__[0]).glob("*.py")]
    return short_hash(*(path.read_bytes() for path in sorted(files)))


def _save(folder: Path, index: Index, findings: Findings) -> None:
    folder.mkdir()
    plain = {}
    for name, value in vars(index).items():
        if isinstance(value, Ragged):
            np.save(folder / f"{name}.values.npy", value.values)
            np.save(folder / f"{name}.offsets.npy", value.offsets)
        elif isinstance(value, np.ndarray):
            np.save(folder / f"{name}.npy", value)
        elif isinstance(value, bool):
            plain[name] = value
    about = {"plain": plain, "classes": index.classes.as_dict(), "findings": asdict(findings)}
    (folder / "about.json").write_text(json.dumps(about), encoding="utf-8")  # last: it says "whole"


def _load(folder: Path) -> Audited:
    def array(name: str) -> np.ndarray:
        return map_array(folder / f"{name}.npy")

    about = json.loads((folder / "about.json").read_text(encoding="utf-8"))
    values: dict[str, Any] = about["plain"]
    for field in fields(Index):
        if field.type is Ragged:
            values[field.name] = Ragged(*(array(f"{field.name}.{part}") for part in Ragged._fields))
        elif field.type is np.ndarray:
            values[field.name] = array(field.name)
    classes = LabelMap.from_dict(about["classes"])
    return Index(classes, **values), msgspec.convert(about["findings"], Findings)


def cached_index(place: object, state: object, build: Callable[[Path | None], Audited]) -> Audited:
    """Return what `build` gave for `place` while it was in `state`, building it if need be.

    `build` gets a folder that outlasts changes of state. Without a usable cache it just runs.
    """
    try:
        with cache_entry("indexes", place) as entry:
            folder = entry / short_hash(state, _code_stamp())
            with suppress(OSError, ValueError, EOFError):
                return _load(folder)
            for outdated in filter(Path.is_dir, entry.iterdir()):
                shutil.rmtree(outdated, ignore_errors=True)
            built = build(entry)
            with suppress(OSError):
                _save(folder, *built)
                return _load(folder)
            return built
    except CacheUnusable:
        return build(None)
