"""Keeping secrets out of what is printed and stored.

A config is stored with the text that stood for each secret, such as `${oc.env:TOKEN}`. In logs,
tags and errors, which have no keys, a secret is found by its value.
"""

import re
from collections.abc import Iterable
from itertools import count
from typing import Any, NamedTuple

from anydet.base.nested import KeyPath, with_leaves_changed
from anydet_runtime.errors import UserError
from anydet_runtime.inputs.addresses import HIDDEN, Address

NOT_STORED = "???"  # Hydra's mark for a value that must be given
SECRET_NAME = re.compile(
    r"(?i)(^|_)(password|passwd|token|secret|credentials?|(api|access|secret|private)_?key)$"
)

_VARIABLE = r"\$\{oc\.env:[\w.-]+\}"
_USER_AND_PASSWORD = re.compile(
    rf"(?<=://)(?!(?:{_VARIABLE}:|[^/\s:@]*:)?{_VARIABLE}@)"
    r"(?:[^/\s]*@|[^/\s:@]+:(?!\d+/)[^\s@]*@)"
)
_TOKEN = re.compile(
    r"(?i)([?&;][\w-]*(?:password|pwd|token|secret|key|key_?id|signature|sig|credential)=)"
    rf"(?!{_VARIABLE})[^&\s'\"]+"
)


class Withheld(NamedTuple):
    """A config's value that is stored as another text.

    Attributes:
        text: an interpolation that reads the environment, or `NOT_STORED`
        secrets: the parts of the value that no log may show, each with what it shows instead
    """

    key: KeyPath
    value: Any
    text: str
    secrets: dict[str, str]

    def stands_for(self, value: Any) -> bool:
        """Whether a key still has this value, which may have become a number or a bool."""
        try:
            return float(value) == float(self.value)
        except (TypeError, ValueError):
            return str(value).lower() in (str(self.value).lower(), self.text.lower())


_withheld: list[Withheld] = []


def withhold(values: Iterable[Withheld]) -> None:
    """Name the secrets of the command that this process runs. They replace the last command's."""
    _withheld[:] = values


def withheld_text(key: KeyPath, value: Any, only_secrets: bool = False) -> str | None:
    """What is stored in place of a key's value, if that is withheld."""
    for each in _withheld:
        if each.key == key and each.stands_for(value) and (each.secrets or not only_secrets):
            return without_credentials(each.text)
    return None


def without_credentials(text: str) -> str:
    """`text` without the user names, passwords and tokens of the addresses in it."""
    return _TOKEN.sub(r"\1***", _USER_AND_PASSWORD.sub("", text))


def storable_source(written: str) -> str:
    """What may be stored of `source`, as it was written.

    A camera's address stays whole only if it takes its password from the environment.
    """
    if "://" not in written:
        return written
    mark = next(mark for mark in map(str, count(10_000)) if mark not in written)  # fits a port too
    try:
        address = Address.parse(re.sub(_VARIABLE, mark, written.strip("'\"")))
    except UserError:
        return HIDDEN
    passwords = set(address.passwords())
    if passwords == {mark} or (not passwords and mark in address.path):
        return written
    return str(address).replace(mark, HIDDEN)


def without_secrets(text: str) -> str:
    """`text` for a log: without credentials, and without the secrets of this command's config."""
    shown = {secret: name for each in _withheld for secret, name in each.secrets.items()}
    if shown:
        longest_first = sorted(shown, key=len, reverse=True)
        text = re.sub("|".join(map(re.escape, longest_first)), lambda m: shown[m[0]], text)
    return without_credentials(text)


def redacted(values: Any, section: KeyPath = (), only_secrets: bool = False) -> Any:
    """A config, or its `section`, as it may be stored.

    With `only_secrets` it keeps the other values from the environment, as a model's file must.
    """

    def stored(key: KeyPath, value: Any) -> Any:
        plain = without_credentials(value) if isinstance(value, str) else value
        return withheld_text(key, value, only_secrets) or plain

    return with_leaves_changed(values, stored, section)
