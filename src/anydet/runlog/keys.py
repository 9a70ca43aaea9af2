"""Keys that MLflow takes on every system, from keys with a user's names in them."""

import re
from collections.abc import Mapping
from typing import TypeVar

from anydet.storage.cache import short_hash

T = TypeVar("T")

_LONGEST = 240  # MLflow allows 250 characters, and a resumed run's tags have a prefix


def _as_path(key: str) -> str:
    """MLflow treats a key as a path, and refuses one that a file system would read as another."""
    parts = re.sub(r"[^\w ./-]", "_", key).split("/")
    return "/".join(re.sub(r"^\.\.|[ .]$", "_", part) or "_" for part in parts)


def with_safe_keys(values: Mapping[str, T]) -> dict[str, T]:
    """`values` under such keys. Different keys stay different, and a safe one stays as it is."""
    safe: dict[str, T] = {}
    for key, value in values.items():
        name = _as_path(key)
        if len(name) > _LONGEST or (name != key and (name in values or name in safe)):
            suffix = f"_{short_hash(key)[:8]}"
            name = name[: _LONGEST - len(suffix)] + suffix
        safe[name] = value
    return safe
