"""Replacing a file in one step, so that a crash or a full disk leaves the old one whole."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

PARTIAL = ".partial"


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    partial = path.with_name(f".{path.name}{PARTIAL}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        for _ in range(60 * (os.name == "nt")):  # Windows refuses while someone reads the old one
            with suppress(PermissionError):
                partial.replace(path)
                return
            time.sleep(1)
        partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


def write_text(path: Path, text: str) -> Path:
    with replacing(path) as file:
        file.write(text.encode("utf-8", "backslashreplace"))
    return path
