"""The doctor's findings, on the terminal and in one file."""

import tempfile
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from anydet.commands.console import make_console
from anydet.commands.outputs import check_output_dir, create_output_dir
from anydet.errors import UserError, first_line
from anydet.redaction import without_credentials

T = TypeVar("T")


def _report_folder(config: dict[str, Any], output_dir: str | None) -> Path:
    check_output_dir(output_dir)
    try:
        return create_output_dir(config, "doctor")
    except UserError:
        if output_dir:
            raise
        return Path(tempfile.mkdtemp(prefix="anydet-doctor-"))  # the working folder is read-only


class Report:
    """Each line reaches the file at once, so that it survives a driver's crash."""

    def __init__(self, config: dict[str, Any], output_dir: str | None) -> None:
        self.path, self.console = _report_folder(config, output_dir) / "report.txt", make_console()
        self.failed: list[str] = []

    def keep(self, text: str) -> None:
        """Write to the file alone."""
        with self.path.open("a", encoding="utf-8", errors="backslashreplace") as file:
            print(without_credentials(text), file=file)

    def say(self, text: str) -> None:
        self.console.print(text, soft_wrap=True)
        self.keep(text)

    def fields(self, fields: Mapping[str, object], indent: str = "") -> None:
        width = max(map(len, fields))
        for name, value in fields.items():
            self.say(f"{indent}{name:<{width}}  {value}")

    def attempt(self, name: str, check: Callable[[], T]) -> T | None:
        """Return what `check` does, or record its failure, with the traceback in the file."""
        try:
            return check()
        except Exception as error:  # the report is the place for whatever a driver raises
            # A rank's error is its traceback, which ends with the cause.
            nested = "Traceback" in str(error)
            cause = str(error).strip().splitlines()[-1] if nested else first_line(error)
            self.say(f"  {name}  FAILED  {cause}")
            self.keep(traceback.format_exc())
            self.failed.append(name)
            return None

    def check(self, name: str, check: Callable[[], str]) -> None:
        """`check` returns what it has shown, or raises."""
        if (shown := self.attempt(name, check)) is not None:
            self.say(f"  {name}  ok  {shown}")
