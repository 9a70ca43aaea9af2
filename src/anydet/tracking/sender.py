"""Sending a journal's parameters, tags, metrics and status to MLflow."""

import json
import logging
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException

from anydet.errors import first_line
from anydet.redaction import without_credentials
from anydet.tracking.journal import Event, Journal
from anydet.tracking.store import open_experiment
from anydet.tracking.uploader import Uploader

log = logging.getLogger(__name__)

# The store has understood, and would answer the same again.
_REFUSALS = ("INVALID_PARAMETER_VALUE", "RESOURCE_DOES_NOT_EXIST", "INVALID_STATE")
_CONTEXTS = {"train": "training", "val": "validation", "test": "testing"}


def _active_run(client: MlflowClient, run_id: str | None) -> Run | None:
    try:
        run = client.get_run(run_id) if run_id else None
    except MlflowException as error:
        if error.error_code not in _REFUSALS:
            raise
        return None
    return run if run and run.info.lifecycle_stage == "active" else None


def _dataset_input(split: str, name: str, digest: str, source: str, profile: str) -> DatasetInput:
    kind = "http" if source.startswith(("http://", "https://")) else "local"
    place = json.dumps({"url" if kind == "http" else "uri": source})
    dataset = Dataset(name, digest, kind, place, profile=profile)
    return DatasetInput(dataset, [InputTag("mlflow.data.context", _CONTEXTS[split])])


class Sender:
    """Continues the journal's run. If the store has lost it, the whole journal makes a new one."""

    def __init__(self, journal: Journal, uri: str, start: dict[str, Any]) -> None:
        self.journal, self._cursor = journal, journal.cursor()
        self._client, experiment_id = open_experiment(uri, start["experiment"])
        run = _active_run(self._client, self._cursor.run_id or start["run_id"])
        if run is None or not self._cursor.run_id:
            run = run or self._client.create_run(experiment_id, None, start["tags"], start["name"])
            self._cursor.move(run.info.run_id, 0)
        self.run_id: str = run.info.run_id
        self._params, self._earlier_metrics = dict(run.data.params), set(run.data.metrics)
        self._last_steps: dict[str, int] = {}
        self._warned = False
        self.uploader = Uploader(journal, self._client, self.run_id)

    def _last_step(self, name: str) -> int:
        if name not in self._last_steps:
            earlier = name in self._earlier_metrics
            history = self._client.get_metric_history(self.run_id, name) if earlier else ()
            self._last_steps[name] = max((point.step for point in history), default=-1)
        return self._last_steps[name]

    def _send_metrics(self, entries: list[dict[str, Any]]) -> None:
        """A resumed run repeats the steps that followed its checkpoint, and they count once."""
        points, reached = [], dict[str, int]()
        for entry in entries:
            for name, value in entry["values"].items():
                if entry["step"] > reached.get(name, self._last_step(name)):
                    points.append(Metric(name, value, entry["time"], entry["step"]))
                    reached[name] = entry["step"]
        self._client.log_batch(self.run_id, points, synchronous=True)
        self._last_steps |= reached

    def _send(self, kind: str, content: Any) -> None:
        client, run_id = self._client, self.run_id
        if kind == "start":
            client.update_run(run_id, status="RUNNING")
        elif kind == "params":  # MLflow's cannot change, so a resumed run's new values become tags
            old = self._params
            new = [Param(key, value) for key, value in content.items() if key not in old]
            changed = [RunTag(f"resumed.{k}", v) for k, v in content.items() if old.get(k, v) != v]
            client.log_batch(run_id, params=new, tags=changed, synchronous=True)
            self._params = content | old
        elif kind == "tags":
            client.log_batch(
                run_id, tags=[RunTag(*pair) for pair in content.items()], synchronous=True
            )
        elif kind == "dataset":
            client.log_inputs(run_id, [_dataset_input(**content)])
        elif kind == "status":
            client.set_terminated(run_id, *content)

    def _send_together(self, events: Sequence[Event]) -> None:
        """Send several events of metrics, or one of another kind. Artifacts are the uploader's."""
        try:
            if "metrics" in events[0]:
                self._send_metrics([event["metrics"] for event in events])
            else:
                self._send(*next(iter(events[0].items())))
        except MlflowException as error:
            if error.error_code not in _REFUSALS:
                raise
            if not self._warned:
                cause = without_credentials(first_line(error))
                log.warning(f"MLflow refused some values, and the run goes on: {cause}.")
            self._warned = True

    def catch_up(self) -> None:
        """Send all that is waiting. After an error, calling it again loses and doubles nothing.

        That needs each call's answer, so they are synchronous whatever MLflow is set to.
        """
        while events := self.journal.read(self._cursor.offset):
            for _, group in groupby(events, lambda pair: "metrics" in pair[0] or pair[1]):
                together, offsets = zip(*group, strict=True)
                self._send_together(together)
                self._cursor.move(self.run_id, offsets[-1])
        while self.journal.unwritten:
            self._send_together(self.journal.unwritten[:1])
            del self.journal.unwritten[0]
