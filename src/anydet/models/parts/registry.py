"""Parts by slot and name. The built-in ones register themselves as a user's do.

A slot is a section of a model's settings, such as `model.box_loss`, whose `kind` names a part.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from anydet.base.bounds import Settings
from anydet.base.registry import Registry, is_built_in
from anydet.models.parts.signatures import Signature, read_signature, with_settings
from anydet_runtime.errors import UserError, suggestion

F = TypeVar("F", bound=Callable[..., Any])


class Slot(NamedTuple):
    """A place in a model that takes one of several parts."""

    inputs: tuple[str, ...]  # that a function, or a module's constructor, is given by position
    built_in: str  # the module of our own parts, under `anydet.models`
    takes_modules: bool = False  # subclasses of `nn.Module`; or else functions


SLOTS = {
    "box_loss": Slot(("boxes", "objects"), "parts.losses"),
    "class_loss": Slot(("logits", "labels"), "parts.losses"),
    "matcher": Slot(("candidates", "targets"), "parts.assignment"),
    "sampler": Slot(("matches", "targets"), "parts.assignment"),
    "suppression": Slot(("candidates",), "parts.suppression"),
    "neck": Slot(("inputs", "channels"), "parts.necks", takes_modules=True),
    "box_head": Slot(("channels", "classes"), "heads.box_head", takes_modules=True),
    "mask_head": Slot(("channels", "classes"), "heads.mask_head", takes_modules=True),
    "keypoint_head": Slot(("channels", "points"), "heads.keypoint_head", takes_modules=True),
    "dense_head": Slot(("channels", "outputs", "bias"), "heads.dense_head", takes_modules=True),
}


class Kind(NamedTuple):
    """A registered part."""

    make: Callable[..., Any]
    signature: Signature
    module: str  # whose import registers it


PARTS = {
    name: Registry[Kind](
        f"model.{name}.kind", f"anydet.parts.{name}", [f"anydet.models.{slot.built_in}"]
    )
    for name, slot in SLOTS.items()
}


def register_part(slot: str, name: str) -> Callable[[F], F]:
    """A decorator that makes a function or an `nn.Module` available as `model.SLOT.kind=NAME`.

    The slot's inputs come first. Each further parameter with a default is a setting, whose key is
    `model.SLOT.PARAMETER`. One without a default gets the model's value of that name.
    """
    if slot not in SLOTS:
        raise UserError(f"{slot} is not a slot.{suggestion(slot, SLOTS)} Use {', '.join(SLOTS)}.")
    title = f"The {slot} {name}"
    module = sys._getframe(1).f_globals.get("__name__", "__main__")  # it may register a library's
    inputs, _, takes_modules = SLOTS[slot]

    def register(make: F) -> F:
        if takes_modules != isinstance(make, type):
            wanted = "a subclass of nn.Module" if takes_modules else "a function"
            raise UserError(f"{title} must be {wanted}.")
        if (earlier := PARTS[slot].registered().get(name)) and is_built_in(earlier.module):
            raise UserError(f"{title} is built in. Register yours under another name.")
        PARTS[slot].add(name, Kind(make, read_signature(make, inputs, title), module))
        return make

    return register


@dataclass(frozen=True)
class PartSettings(Settings):
    """A slot's section. A subclass has the keys of the slot and of its built-in kinds."""

    kind: str


def part_sections(settings: Settings | type[Settings]) -> dict[str, PartSettings]:
    """A model's sections by slot. For a class of settings, they are the defaults."""
    sections = {slot: getattr(settings, slot, None) for slot in SLOTS}
    return {slot: each for slot, each in sections.items() if isinstance(each, PartSettings)}


def section_class(slot: str, default: PartSettings, kind: object) -> type[PartSettings]:
    """The class of a slot's section, with the own settings of its `kind`."""
    settings = PARTS[slot].get(kind).signature.settings
    ours = [each for each in PARTS[slot].registered().values() if is_built_in(each.module)]
    for name, *_ in settings:
        if hasattr(default, name) and not any(name in each.signature.asked for each in ours):
            raise UserError(
                f"The {slot} {kind} has a setting {name}, and the model applies "
                f"model.{slot}.{name} itself. Rename that parameter."
            )
    section: type = type(default)
    return with_settings(section, settings)


class Part:
    """The part that a section chooses, with its settings. Calling it calls or constructs it."""

    def __init__(self, slot: str, settings: PartSettings) -> None:
        self._title = f"model.{slot}.kind={settings.kind}"
        self.make, (own, asked), module = PARTS[slot].get(settings.kind)
        self.is_built_in = is_built_in(module)
        self._arguments = {each.name: getattr(settings, each.name, each.default) for each in own}
        self._arguments |= {key: getattr(settings, key) for key in asked if hasattr(settings, key)}
        self._asked = [name for name in asked if name not in self._arguments]

    def __call__(self, *inputs: Any, **offered: Any) -> Any:
        """The part gets only those of the `offered` values that it has asked for."""
        for name in self._asked:
            if name not in offered:
                raise UserError(
                    f"{self._title} takes {name}, which this model does not have. It offers "
                    f"{', '.join(offered) or 'nothing else'}. A setting needs a default."
                )
        asked = {name: offered[name] for name in self._asked}
        return self.make(*inputs, **self._arguments, **asked)


def check_shape(slot: str, what: str, value: Any, shape: tuple[int, ...]) -> None:
    """Refuse a part's result of another shape, which would often broadcast without an error."""
    if getattr(value, "shape", None) != shape:
        found = list(value.shape) if hasattr(value, "shape") else f"a {type(value).__name__}"
        raise UserError(f"model.{slot} must return {what} of shape {list(shape)}, not {found}.")
