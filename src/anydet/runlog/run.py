"""One MLflow run. Logging only appends to a file; a delivery sends that to the store."""

import hashlib
import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from anydet.base.nested import flatten
from anydet.base.redaction import redacted, without_secrets
from anydet.runlog.delivery import Delivery
from anydet.runlog.journal import Journal
from anydet.runlog.keys import with_safe_keys
from anydet.runlog.links import where_to_look
from anydet.runlog.sender import Status
from anydet.runlog.settings import TrackingSettings, resolve_uri
from anydet.runlog.tracker import Tracker
from anydet.storage.outputs import JOURNAL_FOLDER


def _texts(values: Mapping[str, Any]) -> dict[str, str]:
    def text(value: Any) -> str:
        return without_secrets(str(value)).encode("utf-8", "replace").decode()[:5000]

    return with_safe_keys({key: text(value) for key, value in flatten(values)})


def _numbers(values: Mapping[str, float | None]) -> dict[str, float]:
    return with_safe_keys({key: float(value) for key, value in values.items() if value is not None})


def _now() -> int:
    return int(time.time() * 1000)


def _digest_of(file: Path) -> str:
    """A hash of a model's file. OpenVINO keeps its weights in a second one."""
    with (file.with_suffix(".bin") if file.suffix == ".xml" else file).open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()[:32]


def _status_after(error: BaseException | None) -> str:
    # Optuna stops a trial with an exception of this name.
    if isinstance(error, KeyboardInterrupt) or type(error).__name__ == "TrialPruned":
        return "KILLED"
    return "FAILED" if error else "FINISHED"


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
        name = without_secrets(settings.run_name or folder.name)
        self._start = {
            "experiment": settings.experiment_name,
            "name": name,
            "run_id": run_id,
            "tags": _texts(tags),
        }
        self._datasets: dict[str, tuple[str, str]] = {}  # the name and the digest of each split
        (folder / JOURNAL_FOLDER).mkdir(parents=True, exist_ok=True)
        self._delivery = Delivery(self._journal, self.uri, self._start)
        self._journal.lock.acquire()
        try:
            self._append(start=_now())
            self._delivery.begin(patient)
        except BaseException as error:
            try:
                if self._delivery.sender:  # the store has the run by now
                    self._delivery.stop(self._end(_status_after(error)))
            finally:
                self._journal.lock.release()
            raise

    @property
    def run_id(self) -> str | None:
        """None while a patient run has yet to reach its store."""
        sender = self._delivery.sender
        return sender.run_id if sender else self._journal.cursor().run_id

    @property
    def summary(self) -> dict[str, str]:
        sender = self._delivery.sender
        return where_to_look(self.uri, sender.link if sender else None)

    def _append(self, **event: Any) -> None:
        self._journal.append(event)

    def _end(self, name: str) -> Status:
        status = name, _now()
        self._append(status=status)
        return status

    def log_params(self, params: Mapping[str, Any]) -> None:
        self._append(params=_texts(redacted(dict(params))))

    def log_tags(self, tags: Mapping[str, Any]) -> None:
        """Record nested values that may change."""
        self._append(tags=_texts(tags))

    def log_metrics(self, metrics: Mapping[str, float | None], step: int | None = None) -> None:
        self._append(metrics={"values": _numbers(metrics), "step": step or 0, "time": _now()})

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
            "digest": _digest_of(file),
            "scores": _numbers(scores),
            "step": step,
            "time": _now(),
            "trained_in": trained_in,
            "dataset": self._datasets.get(split, (None, None)),
            "folder": servable and self._inside(servable),
        }
        self._append(model=model)

    def close(self, status: str | None) -> None:
        """Wait for the store to take everything, unless it is down. None leaves the run open."""
        try:
            self._delivery.finish(self._end(status) if status else None)
        finally:
            self._journal.lock.release()

    def __exit__(self, *exception: Any) -> None:
        error = exception[1]
        if (status := _status_after(error)) == "FAILED":
            self.log_tags({"error": str(error) or repr(error)})
        self.close(status)
