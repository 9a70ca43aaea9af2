"""The `data` section of a config, typed."""

from pathlib import Path
from typing import Any

from anydet.data.settings import SPLITS, DataSettings
from anydet.models.base import Task
from anydet.settings import parse_settings


def absolute(path: str | None) -> str | None:
    """A stored config must work from any folder."""
    return str(Path(path).expanduser().absolute()) if path and "://" not in path else path


def settle_data(values: dict[str, Any], task: Task | None) -> DataSettings:
    """Parse the `data` section, with absolute paths and the task's batch size."""
    values = dict(values)
    if values.get("batch_size") is None:
        values["batch_size"] = 16 if task == "classes" else 2
    settings = parse_settings(DataSettings, values, "data")
    root = values["root"] = absolute(settings.root)
    for split in SPLITS:
        values[split] = {
            key: path if path and root and Path(root, path).exists() else _found(path)
            for key, path in vars(settings.paths(split)).items()
        }
    return parse_settings(DataSettings, values | {"max_size": settings.long_side}, "data")


def _found(path: str | None) -> str | None:
    return absolute(path) if path and Path(path).expanduser().exists() else path
