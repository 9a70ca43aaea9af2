"""Tables in which a user's text stays text."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

_FORMULA_STARTS = "=", "+", "-", "@", "\t", "\r"


def as_csv(rows: Iterable[Sequence[object]]) -> str:
    """The text of some rows. A spreadsheet will not take any cell for a formula."""

    def cell(value: object) -> object:
        is_formula = isinstance(value, str) and value.startswith(_FORMULA_STARTS)
        return f"'{value}" if is_formula else value

    csv.writer(text := io.StringIO()).writerows([list(map(cell, row)) for row in rows])
    return text.getvalue()


def unescaped(cell: str) -> str:
    """The text that `as_csv` was given for a cell."""
    return cell.removeprefix("'") if cell[1:].startswith(_FORMULA_STARTS) else cell


def append_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    """Add rows to a table, or begin it."""
    with path.open("a", encoding="utf-8", errors="backslashreplace", newline="") as file:
        file.write(as_csv(rows))
