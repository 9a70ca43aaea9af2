"""`data.class_map` as text. Hydra's grammar takes only plain ASCII words as a mapping's keys."""

import re
from collections.abc import Mapping
from typing import Any

from anydet_runtime.errors import UserError

QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_PAIR = re.compile(rf"\s*({QUOTED}|[^:,]+?)\s*:\s*({QUOTED}|[^,]*?)\s*(?:,|$)")


def _name(written: str) -> str | None:
    if re.fullmatch(QUOTED, written):
        return re.sub(r"""\\([\\'"])""", r"\1", written[1:-1])
    return None if written == "null" else written


def _parsed(text: str) -> dict[Any, Any] | None:
    inside = text[1:-1] if text[:1] + text[-1:] == "{}" else text
    if _PAIR.sub("", inside).strip():
        return None
    return {_name(old) or old: _name(new) for old, new in _PAIR.findall(inside)}


def class_map_as_text(class_map: Mapping[Any, Any]) -> str:
    """The text that `parse_class_map` reads back as this mapping."""

    def written(name: object) -> str:
        return "null" if name is None else "'" + re.sub(r"[\\']", r"\\\g<0>", str(name)) + "'"

    return "{" + ",".join(f"{written(a)}:{written(b)}" for a, b in class_map.items()) + "}"


def parse_class_map(value: Any) -> dict[str, str]:
    """The names in a config's mapping, or in an override's `{old:new,'a, b':new}`."""
    pairs = _parsed(value.strip()) if isinstance(value, str) else value
    if not isinstance(pairs, Mapping):
        raise UserError(f"data.class_map={value} is not valid: write it as {{old:new,other:new}}.")
    for old, new in pairs.items():
        if isinstance(new, bool) or not isinstance(new, str | int | float) or not str(new).strip():
            raise UserError(
                f"data.class_map gives {old} no name, but {new!r}. Put a name in quotes, or leave "
                "classes out by listing the others in data.classes."
            )
    return {str(old): str(new) for old, new in pairs.items()}
