"""Opening an MLflow store, and naming it without its credentials."""

import logging
import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from anydet.errors import UserError, first_line

_SQLITE = "sqlite:///"


@dataclass(frozen=True)
class TrackingSettings:
    uri: str | None = None
    experiment: str = "anydet"
    run_name: str | None = None


def without_credentials(text: str) -> str:
    text = re.sub(r"(?<=://)[^/\s]*@", "", text)
    return re.sub(
        r"(?i)([?&][\w-]*(?:password|token|secret|key|signature|sig)=)[^&\s]+", r"\1***", text
    )


def resolve_uri(uri: str | None) -> str:
    """A SQLite path becomes absolute, so that the printed command works from anywhere."""
    uri = uri or os.environ.get("MLFLOW_TRACKING_URI") or f"{_SQLITE}mlflow.db"
    if uri.endswith(".db") and "://" not in uri:
        uri = _SQLITE + uri
    if not uri.startswith(_SQLITE):
        return uri
    path, mark, query = uri.removeprefix(_SQLITE).partition("?")
    return f"{_SQLITE}{Path(path).expanduser().absolute().as_posix()}{mark}{query}"


def how_to_open(uri: str) -> str:
    uri = without_credentials(uri)
    if uri.startswith(("http://", "https://")):
        return uri
    quoted = f'"{uri}"' if os.name == "nt" else shlex.quote(uri)
    return f"mlflow ui --backend-store-uri {quoted}"


def _experiment(client: MlflowClient, uri: str, name: str) -> str:
    if found := client.get_experiment_by_name(name):
        if found.lifecycle_stage == "deleted":
            client.restore_experiment(found.experiment_id)  # its name stays taken until then
        return found.experiment_id
    # MLflow's default for artifacts is relative to the working folder of whoever asks.
    beside = Path(uri.removeprefix(_SQLITE).partition("?")[0]).parent / "mlruns"
    try:
        return client.create_experiment(name, beside.as_uri() if uri.startswith(_SQLITE) else None)
    except MlflowException:
        if found := client.get_experiment_by_name(name):  # a parallel run was quicker
            return found.experiment_id
        raise


def open_experiment(uri: str, name: str) -> tuple[MlflowClient, str]:
    """Return a client, and the experiment's id."""
    for logger in ("mlflow", "alembic", "urllib3.connectionpool"):
        logging.getLogger(logger).setLevel(logging.ERROR)
    # By default MLflow retries a dead server for minutes.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "15")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    try:
        client = MlflowClient(uri)
        return client, _experiment(client, uri, name)
    except Exception as error:  # each kind of store has errors of its own
        raise UserError(
            without_credentials(
                f"The MLflow store at {uri} cannot be used: {first_line(error)}.\n"
                "Start its server, or set tracking.uri, such as tracking.uri=sqlite:///mlflow.db."
            )
        ) from error
