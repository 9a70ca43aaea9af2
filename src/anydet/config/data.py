"""The `data` section: typed, and inherited from a model's training where it is left unset."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from anydet.data.settings import SPLITS, DataSettings
from anydet.deploy.runtime.description import Description
from anydet.errors import UserError
from anydet.settings import parse_settings
from anydet.tasks import Task

_IN_THE_GRAPH = ("canvas", "image_size", "batch_size")


def absolute(path: str | None) -> str | None:
    """A local path made absolute, since a stored config must work from any folder."""
    return str(Path(path).expanduser().absolute()) if path and "://" not in path else path


def _found(path: str | None) -> str | None:
    return absolute(path) if path and Path(path).expanduser().exists() else path


def settle_data(values: dict[str, Any], task: Task | None) -> DataSettings:
    """A `data` section as settings, with absolute paths and the task's batch size."""
    values = dict(values)
    if values.get("batch_size") is None:
        values["batch_size"] = task.default_batch_size if task else DataSettings.batch_size
    settings = parse_settings(DataSettings, values, "data")
    root = values["root"] = absolute(settings.root)
    for split in SPLITS:
        values[split] = {
            key: path if path and root and Path(root, path).exists() else _found(path)
            for key, path in vars(settings.paths(split)).items()
        }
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
    not_inherited = (*named, "num_workers", "download")
    return _overlay({k: v for k, v in base.items() if k not in not_inherited}, given)


def data_for_export(given: dict[str, Any], description: Description) -> DataSettings:
    """The same for an exported file, whose shapes cannot change."""
    own = description.data
    shapes = {key: getattr(own, key) for key in _IN_THE_GRAPH}
    settled = settle_data(_overlay(shapes, data_for(given, own)), description.task)
    key = "canvas" if description.task.has_boxes else "image_size"
    if getattr(settled, key) != shapes[key]:
        raise UserError(f"This export has data.{key}={shapes[key]}. Export again for another.")
    return settle_data(asdict(settled) | shapes, description.task)
