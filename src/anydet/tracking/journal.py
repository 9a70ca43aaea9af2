"""A run's events on disk, in its output folder, and how far MLflow has taken them.

Everything is written here first and sent from here, so neither an outage nor a kill loses it.
"""

import json
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from anydet.storage.atomic import write_text
from anydet.storage.outputs import JOURNAL_FOLDER

Event = dict[str, Any]  # one key, which says its kind


class Cursor(NamedTuple):
    """How much of a journal has reached which MLflow run."""

    run_id: str | None = None
    offset: int = 0  # in bytes


class Journal:
    """The file of a run's events, one JSON object on each line."""

    def __init__(self, output_folder: Path) -> None:
        self.output_folder = output_folder
        self._events = output_folder / JOURNAL_FOLDER / "events.jsonl"
        self._cursor = self._events.with_name("cursor.json")
        self._writing = threading.Lock()
        self.lock = FileLock(self._events.with_name("sender.lock"), thread_local=False)

    def exists(self) -> bool:
        """Whether any event has been written."""
        return self._events.is_file()

    def append(self, event: Event) -> None:
        """Write an event, from any thread."""
        # The break comes first too, in case a kill or a full disk cut the last line short.
        with self._writing, self._events.open("ab") as file:
            file.write(f"\n{json.dumps(event)}\n".encode())

    def read(self, offset: int, limit: int = 200) -> list[tuple[Event, int]]:
        """Return the next events, each with the offset after it."""
        events: list[tuple[Event, int]] = []
        with suppress(FileNotFoundError), self._events.open("rb") as file:
            file.seek(offset)
            while len(events) < limit and (line := file.readline()).endswith(b"\n"):
                with suppress(ValueError):
                    events.append((json.loads(line), file.tell()))
        return events

    @property
    def cursor(self) -> Cursor:
        """How far the journal has been sent."""
        with suppress(OSError, ValueError, TypeError):
            cursor = Cursor(**json.loads(self._cursor.read_text(encoding="utf-8")))
            # A copy of a folder may have caught the two files at different moments.
            return cursor._replace(offset=min(cursor.offset, self._events.stat().st_size))
        return Cursor()

    @cursor.setter
    def cursor(self, cursor: Cursor) -> None:
        write_text(self._cursor, json.dumps(cursor._asdict()))
