"""What a workflow tells its user: on the screen, and in the plain log of its output folder."""

import io
import logging
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rich.console import RenderableType
from rich.table import Table

from anydet.base.redaction import without_secrets
from anydet.console.meter import Meter, plain_console
from anydet_runtime.errors import first_few

_LOG_FORMAT = "[%(asctime)s][%(name)s][%(levelname)s] %(message)s"


def escape_what_cannot_be_printed() -> None:
    """A Windows pipe or file has a code page, which lacks most of the world's letters."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")


def describe_classes(names: tuple[str, ...]) -> str:
    """The number of classes, and the first few."""
    return f"{len(names)} ({first_few(names, 6)})"


def _figure(value: float | None) -> str:
    if value is None:
        return "n/a"
    return f"{value:,}" if isinstance(value, int) else f"{value:.3f}"


class _ToLog(logging.Handler):
    """Passes Python's log records to a display's log."""

    def __init__(self, display: "Display") -> None:
        super().__init__(logging.INFO)
        self.display = display
        self.setFormatter(logging.Formatter(_LOG_FORMAT))

    def emit(self, record: logging.LogRecord) -> None:
        self.display.record(self.format(record))


class Display:
    """The output of one command. A user's text is never read as markup.

    The caller of a workflow decides whether anything is `shown`. The log gets it either way.
    """

    def __init__(self, shown: bool = True) -> None:
        self.shown = shown
        self._log: Path | None = None
        self._unwritten = ""

    def record(self, text: str) -> None:
        """Write to the log alone. Each line reaches the file at once, to survive a crash."""
        self._unwritten += without_secrets(text) + "\n"
        if self._log:
            with (
                suppress(OSError),  # a full disk is for the next checkpoint to report
                self._log.open("a", encoding="utf-8", errors="backslashreplace") as file,
            ):
                file.write(self._unwritten)
            self._unwritten = ""

    @contextmanager
    def logging_to(self, path: Path) -> Iterator[None]:
        """Append to this file all that was and will be said, and Python's log records too."""
        root, handlers = logging.getLogger(), list[logging.Handler]([_ToLog(self)])
        with ExitStack() as undo:
            if not root.handlers:  # then nobody has set logging up, and warnings go to stderr
                handlers += filter(None, [logging.lastResort])
                undo.callback(root.setLevel, root.level)
                root.setLevel(logging.INFO)
            for handler in handlers:
                root.addHandler(handler)
                undo.callback(root.removeHandler, handler)
            undo.callback(setattr, self, "_log", None)
            self._log = path
            yield

    def say(self, content: RenderableType = "", style: str | None = None) -> None:
        """Show text or a table. Lines are never wrapped, so that commands can be copied."""
        is_text = isinstance(content, str)
        content = without_secrets(content) if isinstance(content, str) else content
        plain_console(quiet=not self.shown).print(content, style=style, soft_wrap=is_text)
        plain = io.StringIO()
        plain_console(file=plain, width=200, color_system=None).print(content, soft_wrap=is_text)
        self.record(plain.getvalue().removesuffix("\n"))

    def fields(self, fields: Mapping[str, object], indent: str = "") -> None:
        """Show names and values in two columns."""
        width = max(map(len, fields))
        for name, value in fields.items():
            self.say(f"{indent}{name:<{width}}  {value}")

    def notes(self, notes: Iterable[object]) -> None:
        """Show things that the user should know, and that do not stop the command."""
        for note in notes:
            self.say(f"Note: {note}", "yellow")

    def scores(
        self, scores: Mapping[str, float | None], split: str, class_names: Mapping[str, str]
    ) -> None:
        """Show a row per figure and a column per kind; then classes and points that fit a screen.

        `class_names` has each class's own name, by its spelling in the keys of `scores`.
        """
        overall: dict[str, dict[str, str]] = {}
        classes: dict[str, dict[str, str]] = {}
        points: dict[str, dict[str, str]] = {}
        for key, value in scores.items():
            *path, name = key.removeprefix(f"{split}/").split("/")
            rows = overall
            if any(part.startswith("class_") for part in path):
                rows, name = classes, class_names[name]
            column = " ".join(path).replace("class_", "").replace("_", " ") or "score"
            if path[-1:] == ["point_error"]:
                rows, column = points, "error in pixels"
            rows.setdefault(name, {})[column] = _figure(value)
        classes = {name: row for name, row in classes.items() if set(row.values()) != {"n/a"}}
        for title, rows in ((split, overall), ("class", classes), ("point", points)):
            if rows and (rows is overall or 1 < len(rows) <= 20):
                columns = dict.fromkeys(column for row in rows.values() for column in row)
                table = Table(title, *columns, box=None, pad_edge=False)
                for name, row in rows.items():
                    table.add_row(name, *(row.get(column, "") for column in columns))
                self.say()
                self.say(table)
        self.say()

    def meter(self, title: str, total: int = 0, done: int = 0, stays: bool = False) -> Meter:
        """A progress bar. The log does not get it."""
        return Meter(plain_console(quiet=not self.shown), title, total, done, stays)
