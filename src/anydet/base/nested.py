"""Walking nested settings."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

KeyPath = tuple[Any, ...]  # the names, and the places in lists, that lead to a value


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each dotted key with its value. An empty section is a value too."""
    for key, value in values.items():
        if isinstance(value, Mapping) and value:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def leaves(value: Any, key: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Each value inside nested dicts and lists, with its key."""
    if isinstance(value, dict | list | tuple):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*key, name))
    else:
        yield key, value


def with_leaves_changed(
    value: Any, change: Callable[[KeyPath, Any], Any], key: KeyPath = ()
) -> Any:
    """A copy of nested values, with `change` applied to each key and its value."""
    if isinstance(value, dict):
        return {name: with_leaves_changed(x, change, (*key, name)) for name, x in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(with_leaves_changed(x, change, (*key, n)) for n, x in enumerate(value))
    return change(key, value)


def with_texts_changed(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of nested values, with `change` applied to each text."""
    return with_leaves_changed(value, lambda _, x: change(x) if isinstance(x, str) else x)


def put(values: dict[str, Any], key: str, value: Any) -> None:
    """Set a dotted key."""
    *sections, name = key.split(".")
    for section in sections:
        values = values.setdefault(section, {})
    values[name] = value
