"""`${...}` in a config: escaping it in plain text, and finding the values that hold secrets."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from anydet.base.nested import KeyPath, leaves
from anydet.base.redaction import NOT_STORED, SECRET_NAME, Withheld, storable_source
from anydet.datasets.settings import SPLITS
from anydet_runtime.inputs.addresses import is_address

_OPENING = re.compile(r"(\\*)\$\{")
_VARIABLE = re.compile(r"""\$\{\s*oc\.env\s*:\s*['"]?([\w.-]+)""")
_OTHER_THAN_VARIABLES = re.compile(r"\$\{(?!\s*oc\.(env|decode)\s*:)")
_FOLDERS = ("output_dir", "resume")  # a stored config names its own
_SHORTEST_SECRET = 6  # a shorter value would be found all over a log


def escaped(text: str) -> str:
    """`text` as a config's value that reads back as itself."""
    return _OPENING.sub(r"\1\1\\${", text)


def unescaped(written: str) -> str:
    """The reverse of `escaped`. It resolves nothing, so a real interpolation stays as text."""
    return _OPENING.sub(lambda found: found[1][: len(found[1]) // 2] + "${", written)


def is_interpolation(written: Any) -> bool:
    """Whether a config's value has a `${` that is not escaped."""
    return isinstance(written, str) and any(len(x) % 2 == 0 for x in _OPENING.findall(written))


def value_at(node: DictConfig, key: KeyPath) -> Any:
    """One value of a config, resolved."""
    value: Any = reduce(getitem, key, node)
    return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value


def has_secret_name(key: KeyPath) -> bool:
    """Whether a key is named as `api_key` and `password` are."""
    return bool(SECRET_NAME.search(str(key[-1]))) and key[:2] != ("data", "class_map")


def _describes_model(key: KeyPath) -> bool:
    """Whether a checkpoint could not be used without this key's value."""
    if key[0] == "data":
        return key[1] not in ("root", *SPLITS, "options", "download_from")
    return key[0] == "model" and not has_secret_name(key)


def _local_paths(config: dict[str, Any]) -> list[str]:
    """The files and folders of this machine that a config names. They are no secrets."""
    paths = [str(Path.cwd())]
    for key, value in leaves(config):
        with suppress(OSError, RuntimeError):  # a long token is no file's name
            if isinstance(value, str) and (key[0] in _FOLDERS or Path(value).expanduser().exists()):
                paths.append(value)
    return paths


def _withheld(written: dict[str, Any], config: dict[str, Any]) -> Iterator[Withheld]:
    texts = {key: text for key, text in leaves(written) if is_interpolation(text)}
    names = {name for text in texts.values() for name in _VARIABLE.findall(text)}
    variables = {os.environ[x]: f"${{oc.env:{x}}}" for x in sorted(names) if os.environ.get(x)}
    paths = _local_paths(config) if variables else []
    private = {
        value: text
        for value, text in variables.items()
        if len(value) >= _SHORTEST_SECRET and not any(value in path for path in paths)
    }
    for key, value in leaves(config):
        text = texts.get(key, "")
        is_copied = any(key[:n] in texts for n in range(1, len(key) + 1))
        secrets = {x: name for x, name in private.items() if is_copied and x in str(value)}
        if key[0] in _FOLDERS or value in (None, ""):
            continue
        if _OTHER_THAN_VARIABLES.search(text) or not text:  # other keys may change or go
            text = escaped(str(value)) if secrets else ""
            for secret in sorted(secrets, key=len, reverse=True):
                text = text.replace(escaped(secret), secrets[secret])
        if has_secret_name(key) and isinstance(value, str) and not secrets:
            text = text or NOT_STORED
            secrets = {value: text}
        if key == ("source",) and is_address(str(value)):
            text = storable_source(texts.get(key, value))
            secrets = {value: storable_source(value), **secrets}
        if text:
            yield Withheld(key, value, text, {} if _describes_model(key) else secrets)


def withheld_values(node: DictConfig, config: dict[str, Any]) -> list[Withheld]:
    """The values of `config`, which `node` resolves to, that must not be stored.

    They are those from the environment, those whose key has a name such as `api_key`, and a
    camera's address.
    """
    written: Any = OmegaConf.to_container(node)
    written.pop("hydra", None)
    return list(_withheld(written, config))
