"""Following a SQLite store that has moved with its `mlruns` folder.

MLflow records artifacts under absolute paths, and has no call that changes them.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

_COLUMNS = ("experiments", "artifact_location"), ("runs", "artifact_uri")


def point_artifacts_to(database: Path, old: str, new: str) -> None:
    """Change the start of the artifact paths in a store from `old` to `new`."""
    with closing(sqlite3.connect(database, timeout=20)) as connection, connection:
        for table, column in _COLUMNS:
            connection.execute(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
                {"old": old, "new": new},
            )
