"""Tables in which a user's text stays text."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path


def as_csv(rows: Iterable[Sequence[object]]) -> str:
    """The text of some rows. A spreadsheet will not take any cell for a formula."""

    def cell(value: object) -> object:
        is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{value}" if is_formula else value

    csv.writer(text := io.StringIO()).writerows([list(map(cell, row)) for row in rows])
    return text.getvalue()


def append_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    """Add rows to a table, or begin it."""
    with path.open("a", encoding="utf-8", errors="backslashreplace", newline="") as file:
        file.write(as_csv(rows))
