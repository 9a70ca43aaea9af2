"""Turn plain values from a config or a checkpoint into the typed settings that classes take."""

from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from anydet.base.bounds import OutOfBounds
from anydet_runtime.errors import UserError, suggestion

T = TypeVar("T")


def _keys(kind: Any, prefix: str) -> Iterator[str]:
    for each in fields(kind):
        yield prefix + each.name
        if is_dataclass(each.default):
            yield from _keys(each.default, f"{prefix}{each.name}.")


def parse_settings(kind: type[T], values: Mapping[str, Any], section: str = "") -> T:
    """Build the dataclass `kind`. `section` is its place in the config, for error messages."""
    try:
        return TypeAdapter(kind).validate_python(values, extra="forbid")
    except ValidationError as error:
        causes: dict[str, list[str]] = {}
        unknown = []
        for problem in error.errors():
            # A union reports each alternative under a further name, which is not a key.
            path, node = [section] if section else [], values
            for part in problem["loc"]:
                if isinstance(node, Mapping):
                    path.append(str(part))
                    node = node.get(str(part), ())
            key = ".".join(path)
            if problem["type"] in ("unexpected_keyword_argument", "extra_forbidden"):
                near = suggestion(key, _keys(kind, f"{section}.".lstrip(".")))
                unknown.append(f"{key} is not a setting.{near or ' Remove it.'}")
            elif problem["type"] == "missing":
                causes[f"{key} is missing"] = ["give it a value"]
            elif isinstance(cause := problem.get("ctx", {}).get("error"), OutOfBounds):
                key = ".".join([*path, cause.name])
                causes[f"{key}={cause.value} is not valid"] = [cause.cause]
            else:
                message = problem["msg"].replace("Input should", "it should")
                causes.setdefault(f"{key}={node} is not valid", []).append(message)
        lines = [f"{what}: {', or '.join(why)}." for what, why in causes.items()]
        raise UserError("\n".join(unknown + lines)) from error
