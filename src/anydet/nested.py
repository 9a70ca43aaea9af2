"""Walking nested settings."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each dotted key with its value. An empty section is a value too."""
    for key, value in values.items():
        if isinstance(value, Mapping) and value:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def with_texts_changed(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of nested values, with `change` applied to each text."""
    if isinstance(value, dict):
        return {key: with_texts_changed(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(with_texts_changed(item, change) for item in value)
    return change(value) if isinstance(value, str) else value
