"""Dataclass fields that carry the range of a setting, for `settings.parse_settings` to enforce."""

from dataclasses import field
from typing import TypeVar

T = TypeVar("T")


def positive(default: T) -> T:
    return field(default=default, metadata={"gt": 0})


def at_least(minimum: float, default: T) -> T:
    return field(default=default, metadata={"ge": minimum})


def between(minimum: float, maximum: float, default: T) -> T:
    return field(default=default, metadata={"ge": minimum, "le": maximum})


def fraction(default: T) -> T:
    return between(0, 1, default)
