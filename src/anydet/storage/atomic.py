"""Replacing a file in one step, so that a crash or a full disk leaves the old one whole."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

PARTIAL = ".partial"
_RETRIES = 240 if os.name == "nt" else 0


def move(source: Path, target: Path) -> None:
    """Rename a file or a folder, over any file at `target`.

    Windows refuses while either is open, as it is in a viewer, or in a virus scanner when new.
    """
    for _ in range(_RETRIES):
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(0.25)
    source.replace(target)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a file to write, which takes the place of `path` once it is whole."""
    partial = path.with_name(f".{path.name}{PARTIAL}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        move(partial, path)
    finally:
        with suppress(OSError):
            partial.unlink()


def write_text(path: Path, text: str) -> Path:
    """Write a UTF-8 file in one step."""
    with replacing(path) as file:
        file.write(text.encode("utf-8", "backslashreplace"))
    return path
