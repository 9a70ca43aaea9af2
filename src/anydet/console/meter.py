"""A progress bar on a terminal and in a notebook, and plain lines anywhere else."""

import html
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Column

_SECONDS_BETWEEN_LINES = 10
_SECONDS_BETWEEN_FRAMES = 0.5


def plain_console(**options: Any) -> Console:
    """A console that takes a user's text as it is."""
    return Console(markup=False, highlight=False, emoji=False, force_jupyter=False, **options)


def side_console() -> Console:
    """For the progress of work that has no display of its own, such as a download."""
    return plain_console(stderr=True)


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return bool(ipython and hasattr(ipython.get_ipython(), "kernel"))


class Meter:
    """The progress of one pass, whose `total` is 0 if it is unknown.

    In a notebook, a bar that `stays` is not removed at its end.
    """

    def __init__(
        self, console: Console, title: str, total: int = 0, done: int = 0, stays: bool = False
    ) -> None:
        self.console, self.title, self.total, self.first = console, title, total, done
        self.stays, self.in_notebook = stays, _in_notebook() and not console.quiet
        self.started = self.shown_at = time.monotonic()
        self.cell_output: Any = None
        self.bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(12),
            MofNCompleteColumn(),
            TextColumn("{task.fields[note]}", markup=False, table_column=Column(ratio=1)),
            console=console,
            transient=True,
            refresh_per_second=1 / _SECONDS_BETWEEN_FRAMES,
        )
        self.task = self.bar.add_task(title, total=total or None, completed=done, note="")
        # A notebook's child processes are told to use colour, and still cannot move a cursor.
        if (
            console.is_terminal
            and console.file.isatty()
            and not (self.in_notebook or console.quiet)
        ):
            self.bar.start()

    def _show_in_cell(self, line: str, bar: str) -> None:
        """An output that replaces itself, which needs no widgets."""
        content = {"text/plain": line, "text/html": f"{bar} {html.escape(line)}"}
        if self.cell_output:
            self.cell_output.update(content, raw=True)
        else:
            display = sys.modules["IPython"].display.display
            self.cell_output = display(content, raw=True, display_id=True)

    def update(self, done: float, note: str = "", always: bool = False) -> None:
        """Show that `done` parts are finished. Without `always`, lines come at intervals."""
        now = time.monotonic()
        if self.total and done > self.first:
            left = (now - self.started) * (self.total - done) / (done - self.first)
            note = f"{timedelta(seconds=round(left))} left  {note}".rstrip()
        line = f"{self.title} {int(done)}{f'/{self.total}' if self.total else ''}  {note}"
        pause = _SECONDS_BETWEEN_FRAMES if self.in_notebook else _SECONDS_BETWEEN_LINES
        if self.bar.live.is_started:
            self.bar.update(self.task, total=self.total or None, completed=done, note=note)
        elif always or now - self.shown_at >= pause:
            self.shown_at = now
            if self.in_notebook:
                self._show_in_cell(line, f'<progress value="{done}" max="{self.total}"></progress>')
            else:
                self.console.print(line, soft_wrap=True)

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        """Clear the bar's line for what is printed within this."""
        if is_shown := self.bar.live.is_started:
            self.bar.stop()
        yield
        if is_shown:
            self.bar.start()

    def close(self) -> None:
        """Take the bar away."""
        if self.bar.live.is_started:
            self.bar.stop()
        if self.cell_output and not self.stays:
            self._show_in_cell("", "")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
