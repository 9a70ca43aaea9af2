"""A run's output folder."""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from omegaconf import OmegaConf

from anydet.atomic import PARTIAL, write_text
from anydet.data.path_lengths import check_length
from anydet.errors import UserError
from anydet.nested import with_texts_changed
from anydet.redaction import without_credentials
from anydet.tracking.journal import JOURNAL_FOLDER

_LOCK = ".lock"
_ROOM_FOR_OUTPUTS = 80  # characters; it includes the name of a new folder in `outputs`


def _holds_results(path: Path) -> bool:
    """A run that was killed as it began leaves only its lock, its journal or half a config."""
    return any(not each.name.endswith((_LOCK, JOURNAL_FOLDER, PARTIAL)) for each in path.iterdir())


def in_use(output_dir: object) -> UserError:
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


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(
            f"{error.filename or 'An output'} cannot be written: {error.strerror}. Free some "
            "space, or choose another output_dir."
        ) from error


def lock_folder(path: Path) -> FileLock:
    """The system releases the lock when its process ends, however it ends."""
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


def claim_output_dir(config: dict[str, Any], name: str) -> tuple[Path, FileLock]:
    """Make the folder with its config.yaml, and return it locked.

    Without `output_dir` it is a new one, named by the time and by `name`.
    """
    with _writing():
        given = config["output_dir"]
        path = Path(given).expanduser().absolute() if given else _new_folder(name)
        path.mkdir(parents=True, exist_ok=True)
    lock = lock_folder(path)
    try:
        if _holds_results(path):  # another run was quicker
            raise in_use(given)
        write_config(path, config)
    except BaseException:
        lock.release()
        raise
    return path, lock


def create_output_dir(config: dict[str, Any], name: str) -> Path:
    """For a command that cannot be resumed: its config.yaml alone keeps others out."""
    path, lock = claim_output_dir(config, name)
    lock.release()
    with suppress(OSError):
        (path / _LOCK).unlink()
    return path


def write_json(path: Path, content: Any, indent: int | None = 2) -> Path:
    text = json.dumps(content, indent=indent, ensure_ascii=False, allow_nan=False)
    with _writing():
        return write_text(path, text + "\n")


def _literal(text: str) -> str:
    """Make a resolved value read back as itself."""
    return without_credentials(text).replace("${", "\\${")


def write_config(folder: Path, config: dict[str, Any]) -> Path:
    text = OmegaConf.to_yaml(with_texts_changed(config | {"output_dir": str(folder)}, _literal))
    with _writing():
        return write_text(folder / "config.yaml", text)
