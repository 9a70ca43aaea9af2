"""Where a run is tracked, and naming that place without its credentials."""

import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from anydet.base.bounds import Settings
from anydet.base.redaction import without_credentials

SQLITE = "sqlite:///"


@dataclass(frozen=True)
class TrackingSettings(Settings):
    """The `tracking.*` keys."""

    enabled: bool = True  # false trains without MLflow
    uri: str | None = None  # by default MLFLOW_TRACKING_URI, or SQLite in the working folder
    experiment: str | None = None  # by default MLFLOW_EXPERIMENT_NAME, or anydet
    run_name: str | None = None  # by default the output folder's name

    @property
    def experiment_name(self) -> str:
        """The experiment to log to. On Databricks it is a path in the workspace."""
        name = self.experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME") or "anydet"
        on_databricks = is_databricks(resolve_uri(self.uri))
        return f"/Shared/{name}" if on_databricks and not name.startswith("/") else name


def sqlite_uri(database: Path) -> str:
    """The address of a SQLite file. In an address, % and ? have meanings of their own."""
    path = database.expanduser().absolute().as_posix()
    return SQLITE + path.replace("%", "%25").replace("?", "%3F")


def database_of(uri: str) -> Path | None:
    """The file that a SQLite address names, or None for another kind of store."""
    if not uri.startswith(SQLITE):
        return None
    return Path(unquote(uri.removeprefix(SQLITE).partition("?")[0]))


def resolve_uri(uri: str | None) -> str:
    """A SQLite path becomes absolute, so that the printed command works from anywhere."""
    from_environment = os.environ.get("MLFLOW_TRACKING_URI")
    if from_environment and uri == without_credentials(from_environment):  # a stored one has none
        uri = from_environment
    uri = uri or from_environment or f"{SQLITE}mlflow.db"
    if uri.endswith(".db") and "://" not in uri:
        return sqlite_uri(Path(uri))
    if database := database_of(uri):
        _, mark, query = uri.partition("?")
        return sqlite_uri(database) + mark + query
    return uri


def is_databricks(uri: str) -> bool:
    """Whether a resolved address names a Databricks workspace."""
    return uri.startswith("databricks")


def is_server(uri: str) -> bool:
    """Whether the store is reached over HTTP."""
    return uri.startswith(("http://", "https://")) or is_databricks(uri)
