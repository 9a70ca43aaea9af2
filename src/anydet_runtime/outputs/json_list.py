"""A JSON list that grows on disk."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

_END = b"\n]\n"


class JsonList:
    """A file that is valid JSON after each addition, and after one that a full disk has refused."""

    def __init__(self, path: Path) -> None:
        self._path, self._length = path, 1  # of the file without its end
        path.write_bytes(b"[" + _END)

    def _write(self, content: bytes) -> None:
        with self._path.open("r+b") as file:
            file.seek(self._length)
            file.write(content + _END)
            file.truncate()

    def extend(self, items: Iterable[Any]) -> None:
        """Add all of `items`, or none."""
        content = "".join(f",\n{json.dumps(item)}" for item in items).encode()
        if self._length == 1:
            content = content.removeprefix(b",")
        try:
            self._write(content)
        except BaseException:
            self._write(b"")  # which needs no more room than the file had
            raise
        self._length += len(content)
