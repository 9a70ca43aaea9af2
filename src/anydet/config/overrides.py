"""Turning a user's arguments, or a Python dict, into overrides that Hydra reads as meant."""

import numbers
import os
import re
from collections.abc import Mapping
from typing import Any

from anydet.errors import UserError
from anydet.nested import flatten

# Hydra's grammar refuses brackets, accents and "=", and reads 2024 as a number.
_TEXT_KEYS = re.compile(
    r"\+*(data\.(root|class_attribute|download_from)|data\.(train|val|test)\.(annotations|images)|model(\.backbone)?\.weights"
    r"|output_dir|checkpoint|predictions|source|resume|tracking\.(uri|experiment|run_name))"
)
# Sections that take any name, which then needs no "+".
_OPEN_KEYS = re.compile(
    r"\+*((trainer|ddp|callbacks|logger|pruner|data\.options)\..*|.*\._target_)"
)


def key_of(override: str) -> str:
    """The key or the group that an override names."""
    return override.partition("=")[0].lstrip("+~")


def quoted(text: str) -> str:
    """`text` as a string in Hydra's grammar."""
    escaped = re.sub(r"(\\*)('|$)", lambda m: m[1] * 2 + ("\\'" if m[2] else ""), text)
    return f"'{escaped}'"


def prepare_override(argument: str, multirun: bool) -> str:
    """One `key=value` argument, with paths and class names kept as the text that was typed."""
    key, equals, value = argument.partition("=")
    if not equals or key.startswith(("-", "~")):
        return argument
    if _OPEN_KEYS.fullmatch(key):
        return f"++{argument.lstrip('+')}"
    if _TEXT_KEYS.fullmatch(key) and value not in ("", "null") and value[0] not in "'\"":
        return f"{key}={','.join(map(quoted, value.split(',') if multirun else [value]))}"
    plain_list = not multirun and not re.search("['\"]", value) and value != "null"
    if key == "data.classes" and plain_list:
        names = value.removeprefix("[").removesuffix("]").split(",")
        return f"{key}=[{','.join(quoted(name.strip()) for name in names if name)}]"
    return argument


def _written(key: str, value: Any) -> str:
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(value, str | os.PathLike):
        return quoted(os.fspath(value))
    if isinstance(value, numbers.Real):
        return str(value)
    if isinstance(value, list | tuple):
        return f"[{','.join(_written(key, item) for item in value)}]"
    if isinstance(value, Mapping):
        return f"{{{','.join(f'{name}:{_written(key, item)}' for name, item in value.items())}}}"
    raise UserError(
        f"{key} holds a {type(value).__name__}, and a config takes text, numbers, lists and dicts. "
        'Name a class as {"_target_": "module.Class"}, with its arguments beside it.'
    )


def overrides_from(values: Mapping[str, Any]) -> list[str]:
    """A dict as overrides. Its keys may be dotted, or nested."""
    return [f"{key}={_written(key, value)}" for key, value in flatten(values)]
