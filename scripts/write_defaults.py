"""Copy the defaults of the settings classes into `conf/`. Run it after changing a default.

Hydra reads YAML, so that `--help` need not import torch. Each file is rewritten below its line

    # Generated from MODULE.CLASS[, only: KEYS | , without: KEYS]

A key that is set above that line is left out. A field's comment becomes the key's.
"""

import inspect
import re
from collections.abc import Iterator
from dataclasses import MISSING, Field, fields, is_dataclass
from pathlib import Path
from pkgutil import resolve_name

import yaml

CONF = Path(__file__).parents[1] / "conf"
MARKER = re.compile(r"# Generated from ([\w.]+)(?:, (only|without): (.*(?:\n#   .*)*))?\n")


def comment_of(kind: type, name: str) -> str:
    owner = next(base for base in kind.__mro__ if name in inspect.get_annotations(base))
    found = re.search(rf"^    {name}: .*?  (# .*)$", inspect.getsource(owner), re.MULTILINE)
    return found[1] if found and not found[1].startswith("# type:") else ""


def default_of(field: Field) -> object:
    return field.default if field.default_factory is MISSING else field.default_factory()


def lines_of(kind: type, values: object, wanted, prefix: str = "") -> Iterator[str]:
    """`values` is an instance, or None for the class's own defaults."""
    for field in fields(kind):
        key = prefix + field.name
        value = default_of(field) if values is None else getattr(values, field.name)
        if value is MISSING or field.name == "arguments" or not wanted(key):
            continue
        line = "  " * key.count(".") + f"{field.name}:"
        if not is_dataclass(value):
            flow = yaml.safe_dump([value], default_flow_style=True, width=1000)
            line += " " + flow.strip()[1:-1]
        comment = comment_of(kind, field.name)
        yield f"{line:<30}  {comment}".rstrip()
        if is_dataclass(value):
            yield from lines_of(type(value), value, wanted, f"{key}.")


def generated(text: str) -> str:
    """A config file's text, with what follows its marker brought up to date."""
    if not (marker := MARKER.search(text)):
        return text
    by_hand = yaml.safe_load(text[: marker.start()]) or {}
    listed = (marker[3] or "").replace("#", "").split()

    def wanted(key: str) -> bool:
        if marker[2] != "only":
            return key not in listed and key not in by_hand
        return any(f"{a}.".startswith(f"{b}.") for n in listed for a, b in ((key, n), (n, key)))

    lines = lines_of(resolve_name(marker[1]), None, wanted)
    return text[: marker.end()] + "".join(f"{line}\n" for line in lines)


if __name__ == "__main__":
    for path in CONF.rglob("*.yaml"):
        path.write_text(generated(path.read_text(encoding="utf-8")), encoding="utf-8")
