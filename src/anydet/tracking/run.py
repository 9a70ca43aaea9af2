"""One MLflow run, written from a background thread so that tracking never stops training."""

import logging
import queue
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from lightning.pytorch.loggers import Logger
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from anydet.errors import first_line
from anydet.tracking.store import (
    TrackingSettings,
    open_experiment,
    resolve_uri,
    without_credentials,
)

log = logging.getLogger(__name__)


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


class TrackedRun(Logger):
    """A context manager: leaving it sets the run's status from the way it was left."""

    def __init__(
        self,
        settings: TrackingSettings,
        name: str,
        tags: Mapping[str, str],
        run_id: str | None = None,
    ) -> None:
        """Continue the run `run_id` if the store has it; otherwise start one."""
        super().__init__()
        self.uri = resolve_uri(settings.uri)
        self._experiment = settings.experiment
        self._client, experiment_id = open_experiment(self.uri, settings.experiment)
        run = None
        with suppress(MlflowException):
            run = self._client.get_run(run_id) if run_id else None
        if run and run.info.lifecycle_stage == "active":
            self._client.update_run(run.info.run_id, status="RUNNING")
        else:
            run = self._client.create_run(
                experiment_id, None, dict(tags), settings.run_name or name
            )
        self.run_id: str = run.info.run_id
        self._earlier = run.data
        self._last_steps: dict[str, int] = {}
        self._calls: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._sender = threading.Thread(target=self._send, daemon=True)
        self._sender.start()

    @property
    def name(self) -> str:
        return self._experiment

    @property
    def version(self) -> str:
        return self.run_id

    def _send(self) -> None:
        warned = False
        while call := self._calls.get():
            try:
                call()
            except Exception as error:
                if not warned:
                    cause = without_credentials(first_line(error))
                    log.warning(f"MLflow did not take some values, and the run goes on: {cause}")
                warned = True

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """MLflow's parameters cannot change, so a resumed run's new values become tags."""
        values = {
            re.sub(r"[^\w ./-]", "_", key): without_credentials(str(value))[:5000]
            for key, value in flatten(params)
        }
        earlier = self._earlier.params
        new = [Param(key, value) for key, value in values.items() if key not in earlier]
        changed = [RunTag(f"resumed.{k}", v) for k, v in values.items() if earlier.get(k, v) != v]
        self._calls.put(lambda: self._client.log_batch(self.run_id, params=new, tags=changed))

    def _is_new(self, metric: Metric) -> bool:
        """A resumed run repeats the steps that followed its checkpoint."""
        if metric.key in self._earlier.metrics and metric.key not in self._last_steps:
            history = self._client.get_metric_history(self.run_id, metric.key)
            self._last_steps[metric.key] = max(point.step for point in history)
        return metric.step > self._last_steps.get(metric.key, -1)

    def log_metrics(self, metrics: Mapping[str, float | None], step: int | None = None) -> None:
        now = int(time.time() * 1000)
        points = [
            Metric(k, value, now, step or 0) for k, value in metrics.items() if value is not None
        ]
        self._calls.put(
            lambda: self._client.log_batch(self.run_id, [*filter(self._is_new, points)])
        )

    def log_file(self, path: Path) -> None:
        self._calls.put(lambda: self._client.log_artifact(self.run_id, str(path)))

    def log_folder(self, path: Path) -> None:
        if path.is_dir():
            self._calls.put(lambda: self._client.log_artifacts(self.run_id, str(path), path.name))

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        stopped = isinstance(error, KeyboardInterrupt)
        status = "FINISHED" if error is None else "KILLED" if stopped else "FAILED"
        self._calls.put(lambda: self._client.set_terminated(self.run_id, status))
        self._calls.put(None)
        self._sender.join()
