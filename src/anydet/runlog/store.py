"""Opening an MLflow store."""

import os

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from anydet.base.extras import require
from anydet.base.process_state import quiet_libraries
from anydet.base.redaction import without_credentials
from anydet.runlog.answers import within
from anydet.runlog.settings import database_of, is_databricks, is_server
from anydet.runlog.sqlite_store import make_store, point_artifacts_to
from anydet_runtime.errors import UserError, first_line
from anydet_runtime.inputs.path_lengths import check_length

_BESIDE = "anydet.artifacts_beside_store"
_SECONDS_FOR_FIRST_CONTACT = 30
_ROOM_FOR_ARTIFACTS = 100  # characters, for mlruns/RUN_ID/artifacts and the paths in there
# The extra, and a module of it. gcsfs brings the client that MLflow uses.
_ARTIFACT_CLIENTS = {"s3": ("s3", "boto3"), "gs": ("gcs", "gcsfs")}


def _experiment(client: MlflowClient, uri: str, name: str) -> str:
    database = database_of(uri)
    # MLflow's default for artifacts is relative to the working folder of whoever asks.
    beside = (database.parent / "mlruns").as_uri() if database else None
    if found := client.get_experiment_by_name(name):
        if database and beside and _BESIDE in found.tags and found.artifact_location != beside:
            point_artifacts_to(database, found.artifact_location, beside)
        if found.lifecycle_stage == "deleted":
            client.restore_experiment(found.experiment_id)  # its name stays taken until then
        return found.experiment_id
    try:
        return client.create_experiment(name, beside, {_BESIDE: "true"} if beside else None)
    except MlflowException:
        if found := client.get_experiment_by_name(name):  # a parallel run was quicker
            return found.experiment_id
        raise


def _cure(uri: str, error: Exception) -> str:
    if database_of(uri):
        return "Name a folder that can be written, with tracking.uri=FOLDER/mlflow.db"
    if is_databricks(uri):
        return (
            "Check your Databricks credentials: DATABRICKS_HOST and DATABRICKS_TOKEN, or the "
            "profile in ~/.databrickscfg"
        )
    if isinstance(error, MlflowException) and error.get_http_status_code() in (401, 403):
        return (
            "Check your credentials: MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or "
            "MLFLOW_TRACKING_TOKEN"
        )
    return "Start its server, or set tracking.uri, such as tracking.uri=sqlite:///mlflow.db"


def open_experiment(uri: str, name: str) -> tuple[MlflowClient, str]:
    """Return a client, and the experiment's id."""
    if database := database_of(uri):
        shorter = "Put MLflow's store in a shorter folder, with tracking.uri=FOLDER/mlflow.db"
        check_length(database.parent, shorter, _ROOM_FOR_ARTIFACTS)
    quiet_libraries()  # importing MLflow has just set its own level
    # By default MLflow retries a dead server for minutes.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    try:
        if database:
            make_store(database)
        client = MlflowClient(uri)
        if is_server(uri) and "MLFLOW_HTTP_REQUEST_TIMEOUT" not in os.environ:
            within(_SECONDS_FOR_FIRST_CONTACT, lambda: client.get_experiment_by_name(name))
        experiment_id = _experiment(client, uri, name)
        artifacts = client.get_experiment(experiment_id).artifact_location or ""
    except Exception as error:  # each kind of store has errors of its own
        raise UserError(
            f"The MLflow store at {without_credentials(uri)} cannot be used: "
            f"{without_credentials(first_line(error))}.\n"
            f"{_cure(uri, error)}, or set tracking.enabled=false."
        ) from error
    if client_library := _ARTIFACT_CLIENTS.get(scheme := artifacts.partition("://")[0]):
        extra, module = client_library
        require(extra, f"The MLflow experiment {name}, whose artifacts go to {scheme}://,", module)
    return client, experiment_id
