"""This machine's cache: indexes, unpacked archives, downloads and resized images."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from anydet_runtime.errors import UserError


def short_hash(*values: object) -> str:
    """A name for these values, which is the same in every process."""
    return hashlib.blake2b(repr(values).encode(), digest_size=12).hexdigest()


def cache_root() -> Path:
    """The cache's folder: ANYDET_CACHE, or else the system's place for caches."""
    return Path(os.environ.get("ANYDET_CACHE") or user_cache_path("anydet")).expanduser().absolute()


class CacheUnusable(UserError):
    """The cache cannot be written."""


@contextmanager
def cache_entry(kind: str, *key: object) -> Iterator[Path]:
    """Yield the folder for `key`, held by this process alone: others wait, and find it done."""
    folder = cache_root() / kind / short_hash(*key)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held = FileLock(folder.with_suffix(".lock")).acquire()
    except OSError as error:
        raise CacheUnusable(
            f"The cache {folder} cannot be written: {error.strerror}. Set the environment "
            "variable ANYDET_CACHE to another folder."
        ) from error
    with held:
        yield folder
