"""A progress bar on a terminal, and plain lines anywhere else."""

import time
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Column

_SECONDS_BETWEEN_LINES = 10


class Meter:
    """The progress of one pass."""

    def __init__(self, console: Console, title: str, total: int = 0, done: int = 0) -> None:
        self.console, self.title, self.total, self.first = console, title, total, done
        self.started = self.printed = time.monotonic()
        self.bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(12),
            MofNCompleteColumn(),
            TextColumn("{task.fields[note]}", markup=False, table_column=Column(ratio=1)),
            console=console,
            transient=True,
            refresh_per_second=2,
        )
        self.task = self.bar.add_task(title, total=total, completed=done, note="")
        if console.is_terminal:
            self.bar.start()

    def update(self, done: int, note: str = "", always: bool = False) -> None:
        now = time.monotonic()
        left = (now - self.started) * (self.total - done) / max(1, done - self.first)
        note = f"{timedelta(seconds=round(left))} left  {note}".rstrip()
        if self.console.is_terminal:
            self.bar.update(self.task, completed=done, note=note)
        elif always or now - self.printed >= _SECONDS_BETWEEN_LINES:
            self.console.print(f"{self.title} {done}/{self.total}  {note}", soft_wrap=True)
            self.printed = now

    def close(self) -> None:
        if self.bar.live.is_started:
            self.bar.stop()

    def advance_to(self, done: int, total: int) -> None:
        """For work that learns its total as it starts."""
        self.total = total
        self.bar.update(self.task, total=total)
        self.update(done)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def side_console() -> Console:
    """For the progress of work that has no console of its own, such as a download."""
    return Console(stderr=True, markup=False, highlight=False, emoji=False)
