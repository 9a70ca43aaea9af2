"""One MLflow run. Logging only appends to a file; threads of its own talk to the store."""

import json
import logging
import re
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from anydet.errors import UserError, first_few, first_line
from anydet.nested import flatten
from anydet.redaction import without_credentials
from anydet.storage.outputs import JOURNAL_FOLDER
from anydet.tracking import backlog
from anydet.tracking.journal import Journal
from anydet.tracking.logged_models import digest_of
from anydet.tracking.sender import Sender
from anydet.tracking.settings import TrackingSettings, resolve_uri
from anydet.tracking.tracker import Tracker

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_SENDS = 2.0
_ATTEMPTS_AT_THE_END = 3


def _name(key: str) -> str:
    """What MLflow takes on every system."""
    return re.sub(r"[^\w ./-]", "_", key)


def _texts(values: Mapping[str, Any]) -> dict[str, str]:
    def text(value: Any) -> str:
        return without_credentials(str(value)).encode("utf-8", "replace").decode()[:5000]

    return {_name(key): text(value) for key, value in flatten(values)}


def _now() -> int:
    return int(time.time() * 1000)


class TrackedRun(Tracker):
    """The run of an output folder. Leaving it as a context sets its status from how it was left.

    Args:
        run_id: the run to continue, if the folder does not know its own
        patient: start without the store if need be, where a plain run stops with an error
    """

    uri: str

    def __init__(
        self,
        settings: TrackingSettings,
        folder: Path,
        tags: Mapping[str, str],
        run_id: str | None = None,
        patient: bool = False,
    ) -> None:
        self.uri, self._journal = resolve_uri(settings.uri), Journal(folder)
        name = without_credentials(settings.run_name or folder.name)
        self._start = {
            "experiment": settings.experiment_name,
            "name": name,
            "run_id": run_id,
            "tags": _texts(tags),
        }
        self._sender: Sender | None = None
        self._datasets: dict[str, tuple[str, str]] = {}  # the name and the digest of each split
        self._closing, self._outage = threading.Event(), False
        (folder / JOURNAL_FOLDER).mkdir(parents=True, exist_ok=True)
        self._journal.lock.acquire()
        try:
            self._append(start=_now())
            if self._catch_up(may_fail=patient):
                backlog.send_backlog(self.uri, artifacts=False)
        except BaseException:
            self._journal.lock.release()
            raise
        backlog.remember(self._journal, self.uri, self._start)
        self._sending = threading.Thread(target=self._keep_sending, daemon=True)
        self._uploading = threading.Thread(target=self._keep_uploading, daemon=True)
        self._sending.start()
        self._uploading.start()

    @property
    def run_id(self) -> str | None:
        """None while a patient run has yet to reach its store."""
        return self._sender.run_id if self._sender else self._journal.cursor().run_id

    def _catch_up(self, may_fail: bool = True) -> bool:
        try:
            self._sender = self._sender or Sender(self._journal, self.uri, self._start)
            self._sender.catch_up()
        except Exception as error:  # each kind of store has errors of its own
            cause = without_credentials(first_line(error))
            if not may_fail:
                raise UserError(
                    f"MLflow cannot start a run: {cause}. Check tracking.uri."
                ) from error
            if not self._outage:
                log.warning(
                    f"MLflow is out of reach. Values are kept on disk until it is back ({cause})."
                )
            self._outage = True
            return False
        self._outage = False
        return True

    def _keep_sending(self) -> None:
        while not self._closing.wait(_SECONDS_BETWEEN_SENDS):
            self._catch_up()
        for attempt in range(_ATTEMPTS_AT_THE_END):
            time.sleep(attempt * _SECONDS_BETWEEN_SENDS)
            if self._catch_up():
                return
        log.warning(
            "MLflow is still out of reach. The next command that uses it sends what is kept in "
            f"{self._journal.output_folder}."
        )

    def _keep_uploading(self) -> None:
        if not self._outage:
            backlog.send_backlog(self.uri, artifacts=True)
        while not self._closing.wait(_SECONDS_BETWEEN_SENDS):
            if self._sender and not self._outage:
                self._sender.uploader.catch_up()
        self._sending.join()
        if self._outage or not self._sender:
            return
        (uploader := self._sender.uploader).catch_up(retry=True)
        if not uploader.failed:
            backlog.forget(self._journal, self.uri)
            return
        log.warning(
            f"MLflow has the metrics, and could not store {first_few(list(uploader.failed))}: "
            f"{next(iter(uploader.failed.values()))}. The files are in "
            f"{self._journal.output_folder}, and the next command that uses the store tries again."
        )

    def _append(self, **event: Any) -> None:
        self._journal.append(event)

    def log_params(self, params: Mapping[str, Any]) -> None:
        self._append(params=_texts(params))

    def log_tags(self, tags: Mapping[str, Any]) -> None:
        """Record nested values that may change."""
        self._append(tags=_texts(tags))

    def log_metrics(self, metrics: Mapping[str, float | None], step: int | None = None) -> None:
        values = {_name(name): float(value) for name, value in metrics.items() if value is not None}
        self._append(metrics={"values": values, "step": step or 0, "time": _now()})

    def log_artifact(self, path: Path) -> None:
        self._append(artifact=self._inside(path))

    def _inside(self, path: Path) -> str:
        return path.relative_to(self._journal.output_folder).as_posix()

    def log_picture(self, path: Path, name: str, step: int) -> None:
        self._append(picture={"file": self._inside(path), "name": name, "step": step})

    def log_table(self, name: str, columns: Mapping[str, list[Any]]) -> None:
        self._append(table={"name": name, "columns": columns})

    def log_dataset(
        self, split: str, name: str, digest: str, source: str, profile: Mapping[str, Any]
    ) -> None:
        texts = _texts({"name": name[-200:], "digest": digest, "source": source})
        self._datasets[split] = texts["name"], digest
        self._append(dataset=texts | {"split": split, "profile": json.dumps(profile)[:60_000]})

    def log_model(
        self,
        file: Path,
        scores: Mapping[str, float | None],
        step: int,
        trained_in: str | None = None,
        split: str = "val",
        servable: Path | None = None,
    ) -> None:
        model = {
            **_texts({"name": f"{self._start['name']}-{file.name}", "file": file.absolute()}),
            "digest": digest_of(file),
            "scores": {_name(name): value for name, value in scores.items() if value is not None},
            "step": step,
            "time": _now(),
            "trained_in": trained_in,
            "dataset": self._datasets.get(split, (None, None)),
            "folder": servable and self._inside(servable),
        }
        self._append(model=model)

    def close(self, status: str | None) -> None:
        """Wait for the store to take everything, unless it is down. None leaves the run open."""
        if status:
            self._append(status=[status, _now()])
        self._closing.set()
        try:
            self._uploading.join()
        finally:
            self._journal.lock.release()

    def __exit__(self, *exception: Any) -> None:
        error = exception[1]
        # Optuna stops a trial with an exception of this name.
        if isinstance(error, KeyboardInterrupt) or type(error).__name__ == "TrialPruned":
            self.close("KILLED")
        elif error:
            self.log_tags({"error": str(error) or repr(error)})
            self.close("FAILED")
        else:
            self.close("FINISHED")
