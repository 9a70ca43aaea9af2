"""One MLflow run. Logging only appends to a journal, which threads send through any outage."""

import logging
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from anydet.base.redaction import without_secrets
from anydet.runlog import backlog
from anydet.runlog.answers import within
from anydet.runlog.journal import Journal
from anydet.runlog.links import where_to_look
from anydet.runlog.sender import Sender, Status
from anydet.runlog.settings import TrackingSettings, resolve_uri
from anydet.runlog.tracker import Tracker, as_texts, now
from anydet.storage.outputs import JOURNAL_FOLDER
from anydet_runtime.errors import UserError, first_few, first_line

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_SENDS = 2.0
_ATTEMPTS_AT_THE_END = 3
_SECONDS_FOR_THE_STATUS = 5.0
_SECONDS_BETWEEN_CHECKS = 10.0
# How long a store may be silent before a run leaves it. Storing a file can keep a server busy.
_PATIENCE_FOR_VALUES, _PATIENCE_FOR_FILES = 30.0, 120.0


def _status_after(error: BaseException | None) -> str:
    # Optuna stops a trial with an exception of this name.
    if isinstance(error, KeyboardInterrupt) or type(error).__name__ == "TrialPruned":
        return "KILLED"
    return "FAILED" if error else "FINISHED"


class TrackedRun(Tracker):
    """The run of an output folder. Leaving it as a context sets its status from how it was left.

    One thread sends the values, and another the files, so that neither holds up the other.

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
        super().__init__(folder, without_secrets(settings.run_name or folder.name))
        self.uri, self._journal = resolve_uri(settings.uri), Journal(folder)
        self._start = {
            "experiment": settings.experiment_name,
            "name": self._name,
            "run_id": run_id,
            "tags": as_texts(tags),
        }
        self._sender: Sender | None = None  # until the store has been reached
        self._status: Status | None = None
        self._closing = threading.Event()
        self._outage = self._refused = False
        self._sending = threading.Thread(target=self._keep_sending, daemon=True)
        self._uploading = threading.Thread(target=self._keep_uploading, daemon=True)
        (folder / JOURNAL_FOLDER).mkdir(parents=True, exist_ok=True)
        self._journal.lock.acquire()
        try:
            self._append(start=now())
            self._catch_up(may_fail=patient)
            backlog.remember(self._journal, self.uri, self._start)
            self._sending.start()
            self._uploading.start()
        except BaseException as error:
            if self._sender:  # the store has the run by now
                self._end(_status_after(error))
                self._stop()
            else:
                self._journal.lock.release()
            raise

    @property
    def run_id(self) -> str | None:
        """None while a patient run has yet to reach its store."""
        return self._sender.run_id if self._sender else self._journal.cursor().run_id

    @property
    def summary(self) -> dict[str, str]:
        return where_to_look(self.uri, self._sender.link if self._sender else None)

    def _append(self, **event: Any) -> None:
        self._journal.append(event)

    def _catch_up(self, may_fail: bool = True, retry: bool = False) -> bool:
        try:
            self._sender = self._sender or Sender(self._journal, self.uri, self._start)
            self._sender.catch_up(retry)
        except Exception as error:  # each kind of store has errors of its own
            cause = without_secrets(first_line(error))
            if not may_fail:
                if isinstance(error, UserError):
                    raise
                raise UserError(
                    f"MLflow cannot start a run: {cause}. Check tracking.uri."
                ) from error
            if not self._outage:
                log.warning(
                    f"MLflow is out of reach. Values are kept on disk until it is back ({cause})."
                )
            self._outage = True
            return False
        if self._sender.refusal and not self._refused:
            log.warning(f"MLflow refused some values, and the run goes on: {self._sender.refusal}.")
            self._refused = True
        self._outage = False
        return True

    def _keep_sending(self) -> None:
        while not self._closing.wait(_SECONDS_BETWEEN_SENDS):
            self._catch_up()
        for attempt in range(_ATTEMPTS_AT_THE_END):
            time.sleep(attempt * _SECONDS_BETWEEN_SENDS)
            if self._journal.closed or self._catch_up(retry=True):
                return
        self._send_status()

    def _keep_uploading(self) -> None:
        if not self._outage:
            backlog.send_backlog(self.uri)
        while not self._closing.wait(_SECONDS_BETWEEN_SENDS):
            if self._sender and not self._outage:
                self._sender.uploader.catch_up()
        self._sending.join()
        if self._sender and (self._has_status() or not self._outage):
            self._sender.uploader.catch_up(retry=True)

    def _has_status(self) -> bool:
        return bool(self._sender and self._status and self._sender.status == self._status)

    def _send_status(self) -> None:
        """Send the status ahead of what waits, or the run would look as if it were still going."""
        sender, status = self._sender, self._status
        if sender and status and not self._has_status():
            with suppress(Exception):  # it is in the journal too
                within(_SECONDS_FOR_THE_STATUS, lambda: sender.end_run(status))

    def _wait_for(self, thread: threading.Thread, patience: float) -> bool:
        """Wait for as long as the store answers at all. Return whether the thread has ended."""
        while True:
            thread.join(_SECONDS_BETWEEN_CHECKS)
            if not thread.is_alive():
                return True
            if self._sender:
                try:
                    within(patience, self._sender.ping)
                except TimeoutError:
                    return False

    def _end(self, name: str) -> None:
        self._status = name, now()
        self._append(status=self._status)

    def close(self, status: str | None) -> None:
        """Wait for the store to take everything, unless it is down or an interrupt comes.

        A `status` of None leaves the run open.
        """
        try:
            if status:
                self._end(status)
            if status == "KILLED":  # whoever stopped the run may not wait for long
                self._send_status()
            self._closing.set()
            if self._wait_for(self._sending, _PATIENCE_FOR_VALUES):
                self._wait_for(self._uploading, _PATIENCE_FOR_FILES)
        finally:
            self._stop()

    def _stop(self) -> None:
        """Send the status and no more, and say what is left for a later command."""
        self._journal.closed = True
        self._closing.set()
        try:
            self._send_status()
            if unsent := self._unsent():
                log.warning(
                    f"MLflow lacks {'; '.join(unsent)}. The next command that uses the store "
                    f"sends what is kept in {self._folder}."
                )
            else:
                backlog.forget(self._journal, self.uri)
        finally:
            self._journal.lock.release()

    def _unsent(self) -> list[str]:
        if not self._sender:
            return ["the whole run"]
        unsent = ["the run's status"] if self._status and not self._has_status() else []
        if self._sender.has_values_left():
            unsent.append("some metrics, parameters or tags")
        uploader = self._sender.uploader
        if files := uploader.files_left():
            cause = next(iter(uploader.failed.values()), None)
            unsent.append(first_few(files) + (f" ({cause})" if cause else ""))
        return unsent

    def __exit__(self, *exception: Any) -> None:
        error = exception[1]
        if (status := _status_after(error)) == "FAILED":
            self.log_tags({"error": str(error) or repr(error)})
        self.close(status)
