"""The base of every settings class, and fields that carry the range of a setting."""

import math
import operator
from dataclasses import dataclass, field, fields
from typing import TypeVar

from anydet_runtime.errors import UserError

T = TypeVar("T")

# The names are pydantic's, which reads them too, and so can name the key of a config.
_BOUNDS = {
    "gt": (operator.gt, "greater than"),
    "ge": (operator.ge, "at least"),
    "le": (operator.le, "at most"),
}


def positive(default: T) -> T:
    """A field whose value is greater than 0."""
    return field(default=default, metadata={"gt": 0})


def at_least(minimum: float, default: T) -> T:
    """A field whose value is `minimum` or more."""
    return field(default=default, metadata={"ge": minimum})


def between(minimum: float, maximum: float, default: T) -> T:
    """A field whose value lies from `minimum` to `maximum`, both included."""
    return field(default=default, metadata={"ge": minimum, "le": maximum})


def fraction(default: T) -> T:
    """A field whose value lies from 0 to 1."""
    return between(0, 1, default)


class OutOfBounds(UserError, ValueError):
    """A setting is outside its range. As a ValueError, it gets its key's name from pydantic."""

    def __init__(self, name: str, value: object, cause: str) -> None:
        super().__init__(name, value, cause)
        self.name, self.value, self.cause = name, value, cause

    def __str__(self) -> str:
        return f"{self.name}={self.value} is not valid: {self.cause}."


@dataclass(frozen=True)
class Settings:
    """Immutable settings, checked whether they come from a config, a checkpoint or a call.

    A field's default is the default of its config key. Rules that involve several fields go in
    `check`.
    """

    def __post_init__(self) -> None:
        for each in fields(self):
            value = getattr(self, each.name)
            for number in value if isinstance(value, tuple) else (value,):
                if isinstance(number, float) and not math.isfinite(number):
                    raise OutOfBounds(each.name, value, "it should be a finite number")
            for kind, (holds, words) in _BOUNDS.items():
                bound = each.metadata.get(kind)
                if bound is not None and value is not None and not holds(value, bound):
                    raise OutOfBounds(each.name, value, f"it should be {words} {bound}")
        self.check()

    def check(self) -> None:
        """Raise UserError if the fields do not go together."""
