"""The doctor's checks, whose failures are reported instead of raised."""

import traceback
from collections.abc import Callable
from typing import TypeVar

from anydet.console.display import Display
from anydet_runtime.errors import first_line

T = TypeVar("T")


class Report:
    """What the doctor has found: the checks that have `failed`, and the `mismatches` of results."""

    def __init__(self, display: Display) -> None:
        self.display, self.say, self.fields = display, display.say, display.fields
        self.failed: list[str] = []
        self.mismatches: list[str] = []

    def attempt(self, name: str, check: Callable[[], T]) -> T | None:
        """Return what `check` does, or record its failure, with the traceback in the file."""
        try:
            return check()
        except Exception as error:  # the report is the place for whatever a driver raises
            # A rank's error is its traceback, which ends with the cause.
            nested = "Traceback" in str(error)
            cause = str(error).strip().splitlines()[-1] if nested else first_line(error)
            self.say(f"  {name}  FAILED  {cause}")
            self.display.record(traceback.format_exc())
            self.failed.append(name)
            return None

    def check(self, name: str, check: Callable[[], str]) -> None:
        """Report what `check` returns as passed, and what it raises as failed."""
        if (shown := self.attempt(name, check)) is not None:
            self.say(f"  {name}  ok  {shown}")
