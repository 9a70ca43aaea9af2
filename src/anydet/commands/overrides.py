"""Preparing a user's arguments for Hydra."""

import re
from collections.abc import Sequence

# Hydra's grammar refuses brackets, accents and "=", and reads 2024 as a number.
_TEXT_KEYS = re.compile(
    r"\+*(data\.(root|class_attribute|download_from)|data\.(train|val|test)\.(annotations|images)|model(\.backbone)?\.weights"
    r"|output_dir|checkpoint|predictions|source|resume|tracking\.(uri|experiment|run_name))"
)


def is_multirun(arguments: Sequence[str]) -> bool:
    return any(flag in arguments for flag in ("-m", "--multirun", "hydra.mode=MULTIRUN"))


def quoted(text: str) -> str:
    escaped = re.sub(r"(\\*)('|$)", lambda m: m[1] * 2 + ("\\'" if m[2] else ""), text)
    return f"'{escaped}'"


def prepare_override(argument: str, multirun: bool) -> str:
    key, equals, value = argument.partition("=")
    if not equals or key.startswith(("-", "~")):
        return argument
    if key.lstrip("+").startswith("trainer."):  # any of Lightning's names, listed or not
        return f"++{argument.lstrip('+')}"
    if _TEXT_KEYS.fullmatch(key) and value not in ("", "null") and value[0] not in "'\"":
        return f"{key}={','.join(map(quoted, value.split(',') if multirun else [value]))}"
    plain_list = not multirun and not re.search("['\"]", value) and value != "null"
    if key == "data.classes" and plain_list:
        names = value.removeprefix("[").removesuffix("]").split(",")
        return f"{key}=[{','.join(quoted(name.strip()) for name in names if name)}]"
    return argument
