"""The lines that tell a user where to look at a run."""

import os
import shlex
from urllib.parse import urlencode

from mlflow.entities import RunInfo
from mlflow.utils.databricks_utils import get_databricks_host_creds
from mlflow.utils.workspace_context import get_request_workspace

from anydet.base.redaction import without_credentials
from anydet.runlog.settings import is_databricks, is_server

_LOCAL_UI = "http://127.0.0.1:5000"  # where `mlflow ui` listens


def run_link(uri: str, run: RunInfo) -> str:
    """The address of a run's page."""
    page = f"experiments/{run.experiment_id}/runs/{run.run_id}"
    if is_databricks(uri):
        return f"{get_databricks_host_creds(uri).host.rstrip('/')}/ml/{page}"
    query = {"workflowType": "machine_learning"}  # or the page opens in the view for GenAI
    if workspace := get_request_workspace():
        query["workspace"] = workspace
    host = without_credentials(uri).rstrip("/") if is_server(uri) else _LOCAL_UI
    return f"{host}/#/{page}?{urlencode(query)}"


def where_to_look(uri: str, link: str | None) -> dict[str, str]:
    """The run's link, after the command that serves a local store. An unsent run has no link."""
    uri = without_credentials(uri)
    if is_server(uri):
        return {"MLflow": link or uri}
    quoted = f'"{uri}"' if os.name == "nt" else shlex.quote(uri)
    return {"MLflow": f"mlflow ui --backend-store-uri {quoted}"} | ({"Run": link} if link else {})
