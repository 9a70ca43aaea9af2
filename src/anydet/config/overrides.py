"""Turning a user's arguments, or a Python dict, into overrides that Hydra reads as meant."""

import numbers
import os
import re
from collections.abc import Mapping
from typing import Any

from anydet.base.nested import flatten
from anydet.base.redaction import storable_source
from anydet.config.class_maps import QUOTED, class_map_as_text
from anydet.config.hydra_errors import known_keys
from anydet.config.interpolations import escaped
from anydet_runtime.errors import UserError
from anydet_runtime.inputs.addresses import Address

# Hydra's grammar refuses brackets, accents and "=", and reads 2024 as a number.
_TEXT_KEYS = re.compile(
    r"\+*(data\.(root|class_attribute|download_from|encoding|group_by)|data\.(train|val|test)\.(annotations|images)|model(\.backbone)?\.weights"
    r"|output_dir|checkpoint|predictions|source|pixel_size|resume|tracking\.(uri|experiment|run_name))"
)
# Sections that take any name, which then needs no "+".
_OPEN_KEYS = re.compile(
    r"\+*((trainer|ddp|callbacks|logger|pruner|data\.options)\..*|.*\._target_)"
)
_PATH_LISTS = re.compile(r"\+*(data\.(train|val|test)\.(annotations|images)|runs)")
_ITEM = re.compile(rf"\s*({QUOTED}|[^,]+?)\s*(?:,|$)")


def key_of(override: str) -> str:
    """The key or the group that an override names."""
    return override.partition("=")[0].lstrip("+~")


def quoted(text: str) -> str:
    """`text` as a string in Hydra's grammar."""
    inside = re.sub(r"(\\*)('|$)", lambda m: m[1] * 2 + ("\\'" if m[2] else ""), text)
    return f"'{inside}'"


def _as_text(written: str) -> str:
    return written if re.fullmatch(QUOTED, written) else quoted(written)


def _path_list(value: str) -> str:
    return f"[{','.join(map(_as_text, _ITEM.findall(value[1:-1])))}]"


def _choices(value: str, brackets: str, multirun: bool) -> list[str]:
    """The values of a sweep, which commas part only outside their brackets."""
    opening, closing = map(re.escape, brackets)
    return re.split(rf",(?![^{opening}]*{closing})", value) if multirun else [value]


def _paths(value: str) -> str:
    return _path_list(value) if value[:1] + value[-1:] == "[]" else quoted(value)


def storable_override(override: str) -> str:
    """An override without what may be secret in a camera's address."""
    key, equals, value = override.partition("=")
    return key + equals + storable_source(value) if key_of(key) == "source" else override


def check_swept_source(source: str) -> None:
    """Refuse an address that Hydra and its launchers would write to disk with a secret in it."""
    if source.count("://") > 1 or storable_source(source) != source:
        raise UserError(
            "A sweep stores its config, and an address may hold a password. Put each address "
            "in a variable, and give 'source=${oc.env:FIRST},${oc.env:SECOND}'."
        )


def _address(value: str, multirun: bool) -> str:
    """A camera's address, quoted. Of all that a password may hold, only a variable is resolved."""
    if multirun:
        check_swept_source(value)
    if "${oc.env:" not in value:
        Address.parse(value.strip("'\""))  # the shell may have cut it at a space
    return "${oc.env:".join(map(escaped, _as_text(value).split("${oc.env:")))


def prepare_override(argument: str, multirun: bool) -> str:
    """One `key=value` argument, with paths and class names kept as the text that was typed."""
    key, equals, value = argument.partition("=")
    if key.lstrip("+") == "source" and "://" in value:
        return f"{key}={_address(value, multirun)}"
    if key.lstrip("+") != "source" and re.search("(?i)rtsps?://", argument):
        raise UserError("A camera's address goes in predict's source, as in source=rtsp://HOST.")
    if not equals or key.startswith(("-", "~")):
        return argument
    # A user's part or subclass may add a key, which its settings check later.
    is_added = key.startswith("model.") and key not in known_keys("train")
    if is_added or _OPEN_KEYS.fullmatch(key):
        return f"++{argument.lstrip('+')}"
    is_plain = value not in ("", "null") and value[0] not in "'\""
    if is_plain and key == "imports" and value[0] != "[":
        return f"{key}=[{value}]"
    if is_plain and key.lstrip("+") == "data.class_map":
        maps = (m if m == "null" else quoted(m) for m in _choices(value, "{}", multirun))
        return f"{key}={','.join(maps)}"
    if is_plain and _PATH_LISTS.fullmatch(key):
        return f"{key}={','.join(map(_paths, _choices(value, '[]', multirun)))}"
    if is_plain and _TEXT_KEYS.fullmatch(key):
        swept = multirun and not key.endswith("group_by")  # a regex has commas of its own
        return f"{key}={','.join(map(quoted, value.split(',') if swept else [value]))}"
    plain_list = not multirun and not re.search("['\"]", value) and value != "null"
    if key == "data.classes" and plain_list:
        names = value.removeprefix("[").removesuffix("]").split(",")
        return f"{key}=[{','.join(quoted(name.strip()) for name in names if name)}]"
    return argument


def _written(key: str, value: Any) -> str:
    if hasattr(value, "tolist"):  # NumPy's and torch's arrays and numbers
        value = value.tolist()
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(value, os.PathLike):  # a folder's name is never an interpolation
        return quoted(escaped(os.fspath(value)))
    if isinstance(value, str):
        return quoted(value)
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


def as_override(key: str, value: Any) -> str:
    """A key and its value as a user would type them, for showing."""
    if isinstance(value, Mapping):
        return f"{key}={class_map_as_text(value)}"
    plain = isinstance(value, str) and re.fullmatch(r"[\w.:/-]+", value)
    return f"{key}={value if plain else _written(key, value)}"


def overrides_from(values: Mapping[str, Any]) -> list[str]:
    """A dict as overrides. Its keys may be dotted, or nested."""
    overrides, class_map = [], {}
    for key, value in flatten(values):
        section, _, name = key.partition("data.class_map.")
        if name and not section.strip("+"):  # a class's name may have any character
            class_map[name] = value
        else:
            overrides.append(f"{key}={_written(key, value)}")
    if class_map:
        overrides.append(f"data.class_map={quoted(class_map_as_text(class_map))}")
    return overrides
