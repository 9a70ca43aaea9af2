"""Checkpoints and exports as MLflow's logged models. A file has one, found by its content."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import LoggedModel, LoggedModelInput, LoggedModelOutput, Metric, Run
from mlflow.exceptions import MlflowException

_DIGEST = "anydet_digest"
_KINDS = {".onnx": "ONNX", ".xml": "OpenVINO"}


def _training_run(client: MlflowClient, run_id: str | None) -> Run | None:
    with suppress(MlflowException):  # it may be in another store
        return client.get_run(run_id) if run_id else None
    return None


def _find_or_create(client: MlflowClient, run: Run, event: dict[str, Any]) -> LoggedModel:
    source = _training_run(client, event["trained_in"]) or run
    experiments = list({run.info.experiment_id, source.info.experiment_id})
    if known := client.search_logged_models(experiments, f"tags.{_DIGEST} = '{event['digest']}'"):
        if event["trained_in"]:
            client.log_inputs(run.info.run_id, models=[LoggedModelInput(known[0].model_id)])
        return known[0]
    model = client.create_logged_model(
        run.info.experiment_id,
        re.sub(r"[^\w -]", "_", event["name"])[-200:],
        source.info.run_id,
        {_DIGEST: event["digest"], "file": event["file"]},
        model_type=_KINDS.get(Path(event["file"]).suffix, "checkpoint"),
    )
    for maker in {run.info.run_id, source.info.run_id}:
        client.log_outputs(maker, [LoggedModelOutput(model.model_id, event["step"])])
    return model


def send_model(client: MlflowClient, run_id: str, folder: Path, event: dict[str, Any]) -> None:
    """Log the model that a journal's event describes. Sending it twice makes no second one."""
    model_id, step = _find_or_create(client, client.get_run(run_id), event).model_id, event["step"]
    scores = [
        Metric(name, value, event["time"], step, model_id, *event["dataset"])
        for name, value in event["scores"].items()
    ]
    client.log_batch(run_id, scores, synchronous=True)
    if event["folder"]:
        client.log_model_artifacts(model_id, str(folder / event["folder"]))
    client.finalize_logged_model(model_id, "READY")
