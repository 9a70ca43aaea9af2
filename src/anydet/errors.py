"""The error that stands for a user's mistake, and the wording that such errors share."""

import difflib
from collections.abc import Iterable, Sequence


class UserError(Exception):
    """A mistake in the input. Its message names the cause and the cure, and needs no traceback."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Return " Did you mean ...?" for the choices near `word`, or nothing when none is near."""
    near = difflib.get_close_matches(word, list(choices), n=3)
    return f" Did you mean {' or '.join(near)}?" if near else ""


def first_few(items: Sequence[object], limit: int = 3) -> str:
    """Join the first items of a list, and count the rest."""
    shown = ", ".join(str(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit} more"


def first_line(error: BaseException) -> str:
    """Return what a library's error says, without the advice that often follows it."""
    lines = str(error).strip().splitlines()
    return lines[0][:300].rstrip(".") if lines else type(error).__name__
