"""The record of a sweep's trials: sweep.json in its folder, which a launcher's workers share."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock

from anydet.commands.outputs import write_json

BOOK = "sweep.json"


@dataclass
class Trial:
    folder: str
    name: str
    settings: dict[str, str]  # its overrides
    status: Literal["unfinished", "finished", "failed"] = "unfinished"
    score: float | None = None
    metric: str | None = None
    error: str | None = None


@dataclass
class Book:
    trials: dict[str, Trial] = field(default_factory=dict)  # by a hash of the trial's config
    tracking: dict[str, Any] | None = None  # the parent run's settings, once it exists
    run_id: str | None = None


@contextmanager
def opened_book(folder: Path) -> Iterator[Book]:
    """Yield the record, to this process alone, and save what is changed in it."""
    with FileLock(folder / f".{BOOK}.lock"):
        book = Book()
        if (folder / BOOK).exists():
            content = json.loads((folder / BOOK).read_text(encoding="utf-8"))
            trials = {key: Trial(**trial) for key, trial in content["trials"].items()}
            book = Book(**(content | {"trials": trials}))
        yield book
        write_json(folder / BOOK, asdict(book))
