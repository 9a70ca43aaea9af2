"""What a part's signature declares: its own settings, and what it asks the model for."""

import inspect
from collections.abc import Callable
from dataclasses import Field, field, make_dataclass
from functools import cache
from typing import Any, NamedTuple

from anydet_runtime.errors import UserError

_PLAIN = bool | int | float | str | tuple | None  # what a config and a checkpoint can hold
_TYPE_OF_DEFAULT = {type(None): Any, int: int | float}  # `gamma=2` does not rule out 1.5


class Setting(NamedTuple):
    """A parameter with a default, which becomes a key."""

    name: str
    type: Any
    default: Any
    bounds: tuple[tuple[str, float], ...]


class Signature(NamedTuple):
    """The parameters that follow a slot's inputs."""

    settings: tuple[Setting, ...]  # those with a default
    asked: tuple[str, ...]  # those without

    @property
    def names(self) -> set[str]:
        """Those of both sorts."""
        return {setting.name for setting in self.settings} | set(self.asked)


def _setting(parameter: inspect.Parameter, title: str) -> Setting:
    default, bounds = parameter.default, {}
    if isinstance(default, Field):  # as from `positive`
        bounds, default = dict(default.metadata), default.default
    default = tuple(default) if isinstance(default, list) else default
    if parameter.name == "kind":
        raise UserError(f"{title} has a parameter `kind`, the key that chooses it. Rename that.")
    if not isinstance(default, _PLAIN):
        raise UserError(
            f"{title} has a {type(default).__name__} as the default of {parameter.name}. A setting "
            "is a number, a text, a bool, a list of those, or None."
        )
    kind = parameter.annotation
    if kind is parameter.empty or isinstance(kind, str):
        kind = _TYPE_OF_DEFAULT.get(type(default), type(default))
    return Setting(parameter.name, kind, default, tuple(bounds.items()))


def read_signature(make: Callable[..., Any], inputs: tuple[str, ...], title: str) -> Signature:
    """The signature of a part that is given `inputs` by position. `title` names it in errors."""
    try:
        signature = inspect.signature(make, eval_str=True)
    except NameError:  # an annotation has a name that only a type checker imports
        signature = inspect.signature(make)
    try:
        taken = signature.bind_partial(*inputs).arguments
    except TypeError as error:
        raise UserError(f"{title} must take ({', '.join(inputs)}) first.") from error
    rest = [
        each
        for each in signature.parameters.values()
        if each.name not in taken and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    return Signature(
        tuple(_setting(each, title) for each in rest if each.default is not each.empty),
        tuple(each.name for each in rest if each.default is each.empty),
    )


@cache
def with_settings(section: type, settings: tuple[Setting, ...]) -> type:
    """The class of a config's section, with a field for each of a part's own `settings`."""
    if not settings:
        return section
    fields = [(s.name, s.type, field(default=s.default, metadata=dict(s.bounds))) for s in settings]
    # No module holds this class, so another process makes its own.
    methods = {"__reduce__": lambda self: (_unpickled, (section, settings, vars(self)))}
    return make_dataclass(
        section.__name__, fields, bases=(section,), namespace=methods, frozen=True
    )


def _unpickled(section: type, settings: tuple[Setting, ...], values: dict[str, Any]) -> object:
    return with_settings(section, settings)(**values)
