"""Where a run is tracked, and naming that place without its credentials."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from anydet.bounds import Settings
from anydet.redaction import without_credentials

SQLITE = "sqlite:///"


@dataclass(frozen=True)
class TrackingSettings(Settings):
    """The `tracking.*` keys."""

    enabled: bool = True  # false trains without MLflow
    uri: str | None = None  # by default MLFLOW_TRACKING_URI, or SQLite in the working folder
    experiment: str = "anydet"
    run_name: str | None = None  # by default the output folder's name


def resolve_uri(uri: str | None) -> str:
    """A SQLite path becomes absolute, so that the printed command works from anywhere."""
    from_environment = os.environ.get("MLFLOW_TRACKING_URI")
    if from_environment and uri == without_credentials(from_environment):  # a stored one has none
        uri = from_environment
    uri = uri or from_environment or f"{SQLITE}mlflow.db"
    if uri.endswith(".db") and "://" not in uri:
        uri = SQLITE + uri
    if not uri.startswith(SQLITE):
        return uri
    path, mark, query = uri.removeprefix(SQLITE).partition("?")
    return f"{SQLITE}{Path(path).expanduser().absolute().as_posix()}{mark}{query}"


def how_to_open(uri: str) -> str:
    """The address or the command that shows a store's runs."""
    uri = without_credentials(uri)
    if uri.startswith(("http://", "https://")):
        return uri
    quoted = f'"{uri}"' if os.name == "nt" else shlex.quote(uri)
    return f"mlflow ui --backend-store-uri {quoted}"
