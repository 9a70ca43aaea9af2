"""The `data` section: typed, and inherited from a model's training where it is left unset."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from anydet.base.settings import parse_settings
from anydet.config.class_maps import parse_class_map
from anydet.config.overrides import key_of
from anydet.datasets.names import class_name
from anydet.datasets.settings import SPLITS, DataSettings
from anydet.datasets.stored_settings import data_of, is_stored_address, with_data
from anydet.tasks import Task, task_named
from anydet_runtime.engines.description import Description
from anydet_runtime.errors import UserError

_IN_THE_GRAPH = ("canvas", "image_size", "batch_size")


def absolute(path: str | None) -> str | None:
    """A local path made absolute, since a stored config must work from any folder."""
    if not path or "://" in path or is_stored_address(path):
        return path
    return str(Path(path).expanduser().absolute())


def _found(path: Any, root: str | None) -> Any:
    """A split's path, or a list of them. One that is not under the root is made absolute."""
    if isinstance(path, tuple):
        return tuple(_found(each, root) for each in path)
    if not path or (root and Path(root, path).exists()):
        return path
    return absolute(path) if Path(path).expanduser().exists() else path


def _class_map(value: Any) -> dict[str, str] | None:
    """`data.class_map`, with its names spelt as the labels' are."""
    if value is None:
        return None
    return {class_name(old): class_name(new) for old, new in parse_class_map(value).items()}


def check_size_keys(settings: DataSettings, overrides: Iterable[str]) -> list[str]:
    """Refuse a `max_size` below `min_size`. A stored config may have one, and gets a note."""
    if settings.long_side >= settings.min_size:
        return []
    cause = f"data.max_size={settings.long_side} is below data.min_size={settings.min_size}"
    if {"data.min_size", "data.max_size"} & set(map(key_of, overrides)):
        raise UserError(f"{cause}, and it limits the long side. Raise it, or lower data.min_size.")
    return [f"{cause}, so it alone decides the images' size."]


def settle_data(values: dict[str, Any], task: Task | None) -> DataSettings:
    """A `data` section as settings, with absolute paths and the task's batch size."""
    values = values | {"class_map": _class_map(values.get("class_map"))}
    if values.get("batch_size") is None:
        values["batch_size"] = task.default_batch_size if task else DataSettings.batch_size
    settings = parse_settings(DataSettings, values, "data")
    if task:
        task.check_data(settings)
    root = values["root"] = absolute(settings.root)
    for split in SPLITS:
        values[split] = {k: _found(path, root) for k, path in vars(settings.paths(split)).items()}
    return parse_settings(DataSettings, values | {"max_size": settings.long_side}, "data")


def _overlay(base: dict[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in values.items():
        if isinstance(value, dict):
            merged[key] = _overlay(base.get(key) or {}, value)
        elif value is not None:
            merged[key] = value
    return merged


def _named_splits(given: dict[str, Any]) -> list[str]:
    return [split for split in SPLITS if any((given.get(split) or {}).values())]


def names_data(given: dict[str, Any]) -> bool:
    """Whether a `data` section points to any data."""
    return bool(given.get("root") or given.get("format") or _named_splits(given))


def _with_further_map(base: dict[str, Any], given: dict[str, str]) -> dict[str, Any]:
    """Stored keys with a class map that applies after the stored one. An empty map clears that."""
    stored = (base.get("class_map") or {}) if given else {}
    further = {old: new for old, new in given.items() if stored.get(old) != new}
    class_map = {old: further.get(new, new) for old, new in stored.items()} | further
    chosen = base.get("classes") and list({further.get(n, n): 0 for n in base["classes"]})
    return base | {"class_map": class_map, "classes": chosen}


def data_for(given: dict[str, Any], trained_on: DataSettings | None) -> dict[str, Any]:
    """The `data` section for a trained model. What is unset in `given` is as in its training."""
    base, named = asdict(trained_on) if trained_on else {}, _named_splits(given)
    if given.get("root") or given.get("format") or (named and base.get("format") == "synthetic"):
        base = {k: v for k, v in base.items() if k not in ("root", "format", "options", *SPLITS)}
    size = given.get("min_size")
    if trained_on and isinstance(size, int) and size != trained_on.min_size:
        # The stored limits would otherwise hold the images at their old size.
        base["max_size"] = round(trained_on.long_side * size / trained_on.min_size)
        base["canvas"] = None
    if trained_on and trained_on.tile and given.get("tile") not in (None, trained_on.tile):
        base["canvas"] = None  # it was that of the old tiles
    if (class_map := _class_map(given.get("class_map"))) is not None:
        base, given = _with_further_map(base, class_map), given | {"class_map": None}
    not_inherited = (*named, "num_workers", *(["score_seen"] if names_data(given) else []))
    return _overlay({k: v for k, v in base.items() if k not in not_inherited}, given)


def data_for_export(given: dict[str, Any], description: Description) -> DataSettings:
    """The same for an exported file, whose shapes cannot change."""
    own, task = data_of(description), task_named(description.task)
    shapes = {key: getattr(own, key) for key in _IN_THE_GRAPH}
    settled = settle_data(_overlay(shapes, data_for(given, own)), task)
    key = task.size_key
    if getattr(settled, key) != shapes[key]:
        raise UserError(f"This export has data.{key}={shapes[key]}. Export again for another.")
    return settle_data(asdict(settled) | shapes, task)


def with_data_keys(description: Description, given: dict[str, Any], exported: bool) -> Description:
    """A checkpoint's or an export's description, with a command's `data.*` keys applied."""
    if exported:
        return with_data(description, data_for_export(given, description))
    data = settle_data(data_for(given, data_of(description)), task_named(description.task))
    return with_data(description, data)
