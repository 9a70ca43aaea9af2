"""What commands print. A user's text is never read as markup."""

import logging
import os
import sys
import warnings
from collections.abc import Iterable, Mapping

from rich.console import Console
from rich.table import Table

from anydet.errors import first_few

Figures = Mapping[str, float | None]


def make_console(quiet: bool = False) -> Console:
    return Console(markup=False, highlight=False, emoji=False, quiet=quiet)


def escape_what_cannot_be_printed() -> None:
    """A Windows pipe or file has a code page, which lacks most of the world's letters."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")


def tidy_library_output() -> None:
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    for name in ("timm", "huggingface_hub", "matplotlib"):
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module=r"PIL\.")  # odd EXIF data and palettes
    escape_what_cannot_be_printed()


def print_fields(console: Console, fields: Mapping[str, object]) -> None:
    """Lines are never wrapped, so that paths and commands can be copied."""
    width = max(map(len, fields))
    for name, value in fields.items():
        console.print(f"{name:<{width}}  {value}", soft_wrap=True)


def print_notes(console: Console, notes: Iterable[object]) -> None:
    for note in notes:
        console.print(f"Note: {note}", style="yellow", soft_wrap=True)


def describe_classes(names: tuple[str, ...]) -> str:
    return f"{len(names)} ({first_few(names, 6)})"


def _figure(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.3f}"


def print_scores(console: Console, scores: Figures, split: str) -> None:
    """A row per figure and a column per kind; then the classes, if they fit on a screen."""
    overall: dict[str, dict[str, str]] = {}
    classes: dict[str, dict[str, str]] = {}
    for key, value in scores.items():
        *path, name = key.removeprefix(f"{split}/").split("/")
        per_class = any(part.startswith("class_") for part in path)
        column = " ".join(path).replace("class_", "") or "score"
        (classes if per_class else overall).setdefault(name, {})[column] = _figure(value)
    classes = {name: row for name, row in classes.items() if set(row.values()) != {"n/a"}}
    for title, rows in ((split, overall), ("class", classes if 1 < len(classes) <= 20 else {})):
        if rows:
            table = Table(title, *next(iter(rows.values())), box=None, pad_edge=False)
            for name, row in rows.items():
                table.add_row(name, *row.values())
            console.print()
            console.print(table)
    console.print()
