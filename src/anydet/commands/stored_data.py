"""The data settings of a command that starts from a trained model."""

from dataclasses import asdict
from typing import Any

from anydet.commands.data_settings import settle_data
from anydet.data.settings import SPLITS, DataSettings
from anydet.deploy.description import Description
from anydet.errors import UserError

_IN_THE_GRAPH = ("canvas", "image_size", "batch_size")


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
    return bool(given.get("root") or given.get("format") or _named_splits(given))


def data_for(given: dict[str, Any], trained_on: DataSettings | None) -> dict[str, Any]:
    """What the user leaves unset is as in training, so sizes and held-out images stay the same."""
    base, named = asdict(trained_on) if trained_on else {}, _named_splits(given)
    if given.get("root") or given.get("format") or (named and base.get("format") == "synthetic"):
        base = {k: v for k, v in base.items() if k not in ("root", "format", *SPLITS)}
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
    key = "image_size" if description.task == "classes" else "canvas"
    if getattr(settled, key) != shapes[key]:
        raise UserError(f"This export has data.{key}={shapes[key]}. Export again for another.")
    return settle_data(asdict(settled) | shapes, description.task)
