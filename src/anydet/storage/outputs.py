"""A run's output folder."""

import errno
import json
import re
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from anydet.storage.atomic import PARTIAL, write_text
from anydet_runtime.errors import UserError
from anydet_runtime.inputs.path_lengths import check_length

HYDRA_FOLDER = ".hydra"  # a run's overrides; in a sweep, the launchers' own files
JOURNAL_FOLDER = ".tracking"
_LOCK = ".lock"
_BOOKKEEPING = re.compile(r"config\.yaml|\.hydra|\.lock|\w+\.log")
_ROOM_FOR_OUTPUTS = 80  # characters; it includes the name of a new folder in `outputs`


def _holds_results(path: Path) -> bool:
    """A run that was killed as it began leaves only its lock, its journal or half a config."""
    return any(not each.name.endswith((_LOCK, JOURNAL_FOLDER, PARTIAL)) for each in path.iterdir())


def in_use(output_dir: object) -> UserError:
    """The error for a folder that holds results."""
    return UserError(
        f"output_dir={output_dir} is in use, and nothing in it is overwritten. Choose another "
        "folder, or delete this one. resume= continues a training."
    )


def check_output_dir(output_dir: str | None, protected: Iterable[str | None] = ()) -> None:
    """Refuse a folder that holds files, or that lies in one of the `protected` datasets."""
    path = Path(output_dir or "outputs").expanduser().resolve()
    check_length(path, "Choose a shorter output_dir", _ROOM_FOR_OUTPUTS)
    if output_dir and path.exists() and (not path.is_dir() or _holds_results(path)):
        raise in_use(output_dir)
    for dataset in filter(None, protected):
        root = Path(dataset).resolve()
        # Someone who works inside their dataset's folder expects their outputs there.
        if path.is_relative_to(root) and not Path.cwd().resolve().is_relative_to(root):
            raise UserError(f"output_dir lies inside the dataset {root}. Choose a folder outside.")


def _unwritable(error: OSError, place: object) -> UserError:
    return UserError(
        f"{error.filename or place} cannot be written: {error.strerror}. Free some space, or "
        "choose another output_dir."
    )


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _unwritable(error, "An output") from error


@contextmanager
def full_disk_reported(folder: Path) -> Iterator[None]:
    """Report a full disk as a UserError, whichever library was writing to `folder`."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise _unwritable(error, folder) from error


def lock_folder(path: Path) -> FileLock:
    """Take a folder for this process. The system releases it however the process ends."""
    lock = FileLock(path / _LOCK, thread_local=False)
    with _writing():
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise UserError(
                f"{path} is in use by a run that is still going. Stop it, or choose another folder."
            ) from None
    return lock


def _new_folder(name: str) -> Path:
    stem = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{name}"
    Path("outputs").mkdir(exist_ok=True)
    path, attempt = Path("outputs", stem).absolute(), 1
    while True:
        with suppress(FileExistsError):
            path.mkdir()
            return path
        attempt += 1
        path = path.with_name(f"{stem}_{attempt}")


@contextmanager
def claimed_folder(output_dir: str | None, name: str) -> Iterator[Path]:
    """Make an output folder, and yield it locked.

    Without `output_dir` it is a new one, named by the time and by `name`. If a mistake ends the
    command before it has any result, the folder goes again, so the corrected command can have it.
    """
    outer = Path(output_dir or "outputs").expanduser().absolute()
    existed = outer.exists()
    with _writing():
        path = outer if output_dir else _new_folder(name)
        path.mkdir(parents=True, exist_ok=True)
    lock, unused = lock_folder(path), False
    try:
        if _holds_results(path):  # another run was quicker
            raise in_use(output_dir)
        try:
            yield path
        except UserError:
            unused = all(_BOOKKEEPING.fullmatch(each.name) for each in path.iterdir())
            raise
    finally:
        lock.release()
        with suppress(OSError):
            (path / _LOCK).unlink()
        if unused:
            shutil.rmtree(path, ignore_errors=True)
            with suppress(OSError):
                if existed:
                    outer.mkdir(exist_ok=True)
                else:
                    outer.rmdir()


def write_output(path: Path, text: str) -> Path:
    """Write a text file in one step."""
    with _writing():
        return write_text(path, text)


def write_json(path: Path, content: Any, indent: int | None = 2) -> Path:
    """Write a JSON file in one step."""
    text = json.dumps(content, indent=indent, ensure_ascii=False, allow_nan=False)
    return write_output(path, text + "\n")
