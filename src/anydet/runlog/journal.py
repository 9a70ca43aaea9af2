"""A run's events on disk, in its output folder, and how far MLflow has taken them.

Everything is written here first and sent from here, so neither an outage nor a kill loses it.
"""

import json
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from anydet.storage.atomic import write_text
from anydet.storage.outputs import JOURNAL_FOLDER

Event = dict[str, Any]  # one key, which says its kind


class Cursor:
    """How many bytes of a journal have reached which MLflow run."""

    def __init__(self, path: Path, events: Path) -> None:
        self._path, self.offset = path, 0
        self.run_id: str | None = None
        with suppress(OSError, ValueError, TypeError, KeyError):
            stored = json.loads(path.read_text(encoding="utf-8"))
            # A copy of a folder may have caught the two files at different moments.
            self.run_id, self.offset = (
                stored["run_id"],
                min(stored["offset"], events.stat().st_size),
            )

    def move(self, run_id: str, offset: int) -> None:
        """Record progress."""
        self.run_id, self.offset = run_id, offset
        with suppress(OSError):  # a full disk is for the next checkpoint to report
            write_text(self._path, json.dumps({"run_id": run_id, "offset": offset}))


class Journal:
    """The file of a run's events, one JSON object on each line.

    Attributes:
        unwritten: the events that a full disk has refused
        lock: held by the process that sends this journal
        closed: whether its run has given up on sending, which a thread may still be busy with
    """

    def __init__(self, output_folder: Path) -> None:
        self.output_folder = output_folder
        self.unwritten: list[Event] = []
        self.closed = False
        self._events = output_folder / JOURNAL_FOLDER / "events.jsonl"
        self._writing = threading.Lock()
        self.lock = FileLock(self._events.with_name("sender.lock"), thread_local=False)

    def exists(self) -> bool:
        """Whether any event has been written."""
        return self._events.is_file()

    def append(self, event: Event) -> None:
        """Write an event, from any thread."""
        try:
            # The break comes first too, in case a kill or a full disk cut the last line short.
            with self._writing, self._events.open("ab") as file:
                file.write(f"\n{json.dumps(event)}\n".encode())
        except OSError:  # a full disk is for the next checkpoint to report
            self.unwritten.append(event)

    def read(self, offset: int, limit: int = 200) -> list[tuple[Event, int]]:
        """Return the next events, each with the offset after it."""
        events: list[tuple[Event, int]] = []
        with suppress(FileNotFoundError), self._events.open("rb") as file:
            file.seek(offset)
            while len(events) < limit and (line := file.readline()).endswith(b"\n"):
                with suppress(ValueError):
                    events.append((json.loads(line), file.tell()))
        return events

    def events(self, offset: int) -> Iterator[tuple[Event, int]]:
        """All events from `offset` on, each with the offset after it."""
        while events := self.read(offset):
            yield from events
            offset = events[-1][1]

    def cursor(self, name: str = "cursor") -> Cursor:
        """The stored progress of one of the journal's readers."""
        return Cursor(self._events.with_name(f"{name}.json"), self._events)
