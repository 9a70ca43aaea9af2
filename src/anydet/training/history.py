"""The metrics that a run has logged, kept in its folder for its curves."""

import json
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path


class History:
    """A file with a line of JSON for each logging, which a resumed run appends to."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / ".history"

    def append(self, metrics: Mapping[str, float], step: int) -> None:
        """Record the metrics of a step, apart from those of single classes."""
        values = {name: float(value) for name, value in metrics.items() if "/class_" not in name}
        # A full disk is for the next checkpoint to report. The break ends a line that was cut.
        with suppress(OSError), self._path.open("a", encoding="utf-8") as file:
            file.write(f"\n{json.dumps([step, values])}")

    def read(self) -> dict[int, dict[str, float]]:
        """The metrics by step. A step that a resumed run has repeated has its later values."""
        history = defaultdict[int, dict[str, float]](dict)
        with suppress(FileNotFoundError), self._path.open(encoding="utf-8") as file:
            for line in file:
                with suppress(ValueError):
                    step, values = json.loads(line)
                    history[step] |= values
        return history
