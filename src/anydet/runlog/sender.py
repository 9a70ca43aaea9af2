"""Sending a journal's parameters, tags, metrics and status to MLflow."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby
from operator import attrgetter
from typing import Any, TypeVar

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException

from anydet.base.redaction import without_secrets
from anydet.runlog.answers import is_final, is_refusal
from anydet.runlog.journal import Event, Journal
from anydet.runlog.links import run_link
from anydet.runlog.store import open_experiment
from anydet.runlog.uploader import Uploader
from anydet_runtime.errors import first_line

Item = TypeVar("Item", Metric, Param, RunTag)
Status = tuple[str, int]  # MLflow's name for how a run has ended, and when, in milliseconds

_VALUES = {"metrics", "params", "tags", "dataset"}
_CONTEXTS = {"train": "training", "val": "validation", "test": "testing"}


def _active_run(client: MlflowClient, run_id: str | None) -> Run | None:
    try:
        run = client.get_run(run_id) if run_id else None
    except MlflowException as error:
        if not is_final(error):
            raise
        return None
    return run if run and run.info.lifecycle_stage == "active" else None


def _dataset_input(split: str, name: str, digest: str, source: str, profile: str) -> DatasetInput:
    kind = "http" if source.startswith(("http://", "https://")) else "local"
    place = json.dumps({"url" if kind == "http" else "uri": source})
    dataset = Dataset(name, digest, kind, place, profile=profile)
    return DatasetInput(dataset, [InputTag("mlflow.data.context", _CONTEXTS[split])])


class Sender:
    """Continues the journal's run. If the store has lost it, the whole journal makes a new one.

    What the store refuses holds up nothing. Unless the refusal is final, the cursor stays before
    it, so that it is sent again at the run's end and by a later command.

    Attributes:
        link: the address of the run's page
        refusal: what the store said when it first refused something
        status: the final status, once the store has it
    """

    def __init__(self, journal: Journal, uri: str, start: dict[str, Any]) -> None:
        self._journal, self._cursor = journal, journal.cursor()
        self._client, experiment_id = open_experiment(uri, start["experiment"])
        run = _active_run(self._client, self._cursor.run_id or start["run_id"])
        if run is None or not self._cursor.run_id:
            run = run or self._client.create_run(experiment_id, None, start["tags"], start["name"])
            self._cursor.move(run.info.run_id, 0)
        self.run_id: str = run.info.run_id
        self.link = run_link(uri, run.info)
        self.refusal: str | None = None
        self.status: Status | None = None
        self.uploader = Uploader(journal, self._client, self.run_id)
        self._params, self._earlier_metrics = dict(run.data.params), set(run.data.metrics)
        self._steps: dict[str, set[int]] = {}
        self._offset, self._unwritten_sent = self._cursor.offset, 0
        self._owes_refused = False
        self._sent_ahead: Status | None = None

    @contextmanager
    def _refusal_noted(self) -> Iterator[None]:
        try:
            yield
        except MlflowException as error:
            if not is_refusal(error):
                raise
            self.refusal = self.refusal or without_secrets(first_line(error))
            self._owes_refused |= not is_final(error)

    def _log_batch(self, kind: str, items: list[Item]) -> list[Item]:
        """Return those that the store has taken.

        One bad key makes it refuse a whole batch, so after a refusal each key goes by itself.
        """

        def send(some: list[Item]) -> list[Item]:
            batch: dict[str, Any] = {kind: some}
            self._client.log_batch(self.run_id, **batch, synchronous=True)
            return some

        try:
            return send(items)
        except MlflowException as error:
            if not is_refusal(error):
                raise
        taken, key_of = [], attrgetter("key")
        for _, same_key in groupby(sorted(items, key=key_of), key_of):
            with self._refusal_noted():
                taken += send(list(same_key))
        return taken

    def _stored_steps(self, name: str) -> set[int]:
        if name not in self._steps:
            earlier = name in self._earlier_metrics
            history = self._client.get_metric_history(self.run_id, name) if earlier else ()
            self._steps[name] = {point.step for point in history}
        return self._steps[name]

    def _send_metrics(self, entries: list[dict[str, Any]]) -> None:
        """A resumed run repeats the steps that followed its checkpoint, and they count once."""
        points: dict[tuple[str, int], Metric] = {}
        for entry in entries:
            for name, value in entry["values"].items():
                if (step := entry["step"]) not in self._stored_steps(name):
                    points.setdefault((name, step), Metric(name, value, entry["time"], step))
        for point in self._log_batch("metrics", list(points.values())):
            self._steps[point.key].add(point.step)

    def _send_params(self, params: dict[str, str]) -> None:
        """MLflow's cannot change, so a resumed run's new values become tags."""
        old = self._params
        new = [Param(key, value) for key, value in params.items() if key not in old]
        changed = [RunTag(f"resumed.{k}", v) for k, v in params.items() if old.get(k, v) != v]
        self._params = old | {param.key: param.value for param in self._log_batch("params", new)}
        self._log_batch("tags", changed)

    def _send(self, kind: str, content: Any) -> None:
        client, run_id = self._client, self.run_id
        if kind == "params":
            self._send_params(content)
        elif kind == "tags":
            self._log_batch("tags", [RunTag(*pair) for pair in content.items()])
        elif kind == "dataset":
            client.log_inputs(run_id, [_dataset_input(**content)])
        elif kind == "start" and not self._sent_ahead:
            self.status = None
            client.update_run(run_id, status="RUNNING")
        elif kind == "status" and self._sent_ahead in (None, tuple(content)):
            self._set_status(tuple(content))

    def _send_together(self, events: Sequence[Event]) -> None:
        """Send several events of metrics, or one of another kind. Artifacts are the uploader's."""
        with self._refusal_noted():
            if "metrics" in events[0]:
                self._send_metrics([event["metrics"] for event in events])
            else:
                self._send(*next(iter(events[0].items())))

    def _set_status(self, status: Status) -> None:
        try:
            self._client.set_terminated(self.run_id, *status)
        except MlflowException as error:
            if not is_final(error):  # a deleted run needs no status
                raise
        self.status = status

    def end_run(self, status: Status) -> None:
        """Set the final status now, from any thread. The events that wait will not change it."""
        self._sent_ahead = status
        self._set_status(status)

    def ping(self) -> None:
        """Return once the store has given any answer."""
        with suppress(Exception):
            self._client.get_run(self.run_id)

    def catch_up(self, retry: bool = False) -> None:
        """Send all that is waiting, and with `retry` what has been refused.

        After an error, calling it again loses and doubles nothing. That needs each call's answer,
        so they are synchronous whatever MLflow is set to.
        """
        journal = self._journal
        if retry and self._owes_refused:
            self._offset, self._unwritten_sent, self._owes_refused = self._cursor.offset, 0, False
        while events := journal.read(self._offset):
            for _, group in groupby(events, lambda pair: "metrics" in pair[0] or pair[1]):
                if journal.closed:
                    return
                together, offsets = zip(*group, strict=True)
                self._send_together(together)
                self._offset = offsets[-1]
                if not (self._owes_refused or journal.closed):
                    self._cursor.move(self.run_id, self._offset)
        for event in journal.unwritten[self._unwritten_sent :]:
            self._send_together([event])
            self._unwritten_sent += 1

    def has_values_left(self) -> bool:
        """Whether the store has yet to take some metrics, parameters, tags or datasets."""
        waiting = (event for event, _ in self._journal.events(self._offset))
        return self._owes_refused or any(event.keys() & _VALUES for event in waiting)
