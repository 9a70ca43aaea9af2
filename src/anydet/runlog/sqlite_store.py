"""MLflow's default store, a SQLite file: making one safely, and following one that has moved."""

import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import mlflow
from filelock import FileLock
from mlflow import MlflowClient

from anydet.runlog.settings import sqlite_uri
from anydet.storage.atomic import replacing
from anydet.storage.cache import CacheUnusable, cache_entry

_ARTIFACT_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
)
_FILLED_BY_MIGRATIONS = {"alembic_version", "workspaces"}


def _connect(database: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(database, timeout=20))


def _is_unmade(database: Path) -> bool:
    """Whether the file is absent, or is what an interrupted making leaves: empty tables."""
    if not database.exists():
        return True
    with _connect(database) as connection:
        listed = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        tables = {name for (name,) in listed} - _FILLED_BY_MIGRATIONS
        if tables and "experiments" not in tables:  # some other program's
            return False
        quoted = (name.replace('"', '""') for name in tables)
        return not any(connection.execute(f'SELECT 1 FROM "{name}"').fetchone() for name in quoted)


def _empty_store() -> bytes:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        database = Path(scratch, "mlflow.db")
        MlflowClient(sqlite_uri(database)).search_experiments()
        with _connect(database) as connection:
            return connection.serialize()


def _cached_empty_store() -> bytes:
    """MLflow's migrations take seconds, so their result is kept for each version of MLflow."""
    with suppress(CacheUnusable, OSError), cache_entry("stores", mlflow.__version__) as folder:
        if not (copy := folder / "mlflow.db").exists():
            with replacing(copy) as file:
                file.write(_empty_store())
        return copy.read_bytes()
    return _empty_store()


def make_store(database: Path) -> None:
    """Make the store unless it exists. It appears whole or not at all.

    MLflow would make it in place, by migrations that it can neither finish nor repeat once a
    signal, a full disk or a second run has cut in.
    """
    if not _is_unmade(database):
        return
    database.parent.mkdir(parents=True, exist_ok=True)
    lock = database.with_name(f".{database.name}.lock")
    with FileLock(lock):
        if _is_unmade(database):  # or else another run has made it meanwhile
            with replacing(database) as file:
                file.write(_cached_empty_store())
    with suppress(OSError):
        lock.unlink()


def point_artifacts_to(database: Path, old: str, new: str) -> None:
    """Change the start of the artifact paths in a store from `old` to `new`.

    MLflow records them as absolute paths, and has no call that changes them.
    """
    with _connect(database) as connection, connection:
        for table, column in _ARTIFACT_COLUMNS:
            connection.execute(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
                {"old": old, "new": new},
            )
