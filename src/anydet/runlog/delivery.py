"""The threads that send a run's journal to MLflow, and sit out its outages."""

import logging
import threading
import time
from contextlib import suppress
from typing import Any

from anydet.base.redaction import without_secrets
from anydet.runlog import backlog
from anydet.runlog.answers import within
from anydet.runlog.journal import Journal
from anydet.runlog.sender import Sender, Status
from anydet_runtime.errors import UserError, first_few, first_line

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_SENDS = 2.0
_ATTEMPTS_AT_THE_END = 3
_SECONDS_FOR_THE_STATUS = 5.0
_SECONDS_BETWEEN_CHECKS = 10.0
# How long a store may be silent before a run leaves it. Storing a file can keep a server busy.
_PATIENCE_FOR_VALUES, _PATIENCE_FOR_FILES = 30.0, 120.0


class Delivery:
    """One thread sends the values, and another the files, so that neither holds up the other.

    Attributes:
        sender: None until the store has been reached
    """

    def __init__(self, journal: Journal, uri: str, start: dict[str, Any]) -> None:
        self._journal, self._uri, self._start = journal, uri, start
        self.sender: Sender | None = None
        self._status: Status | None = None
        self._closing = threading.Event()
        self._outage = self._refused = False
        self._sending = threading.Thread(target=self._keep_sending, daemon=True)
        self._uploading = threading.Thread(target=self._keep_uploading, daemon=True)

    def begin(self, patient: bool) -> None:
        """Open the run, and start to send. Unless `patient`, a store that is down is an error."""
        self._catch_up(may_fail=patient)
        backlog.remember(self._journal, self._uri, self._start)
        self._sending.start()
        self._uploading.start()

    def _catch_up(self, may_fail: bool = True, retry: bool = False) -> bool:
        try:
            self.sender = self.sender or Sender(self._journal, self._uri, self._start)
            self.sender.catch_up(retry)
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
        if self.sender.refusal and not self._refused:
            log.warning(f"MLflow refused some values, and the run goes on: {self.sender.refusal}.")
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
            backlog.send_backlog(self._uri)
        while not self._closing.wait(_SECONDS_BETWEEN_SENDS):
            if self.sender and not self._outage:
                self.sender.uploader.catch_up()
        self._sending.join()
        if self.sender and (self._has_status() or not self._outage):
            self.sender.uploader.catch_up(retry=True)

    def _has_status(self) -> bool:
        return bool(self.sender and self._status and self.sender.status == self._status)

    def _send_status(self) -> None:
        """Send the status ahead of what waits, or the run would look as if it were still going."""
        sender, status = self.sender, self._status
        if sender and status and not self._has_status():
            with suppress(Exception):  # it is in the journal too
                within(_SECONDS_FOR_THE_STATUS, lambda: sender.end_run(status))

    def _wait_for(self, thread: threading.Thread, patience: float) -> bool:
        """Wait for as long as the store answers at all. Return whether the thread has ended."""
        while True:
            thread.join(_SECONDS_BETWEEN_CHECKS)
            if not thread.is_alive():
                return True
            if self.sender:
                try:
                    within(patience, self.sender.ping)
                except TimeoutError:
                    return False

    def finish(self, status: Status | None) -> None:
        """Wait for the store to take everything, unless it is down or an interrupt comes."""
        self._status = status
        try:
            if status and status[0] == "KILLED":  # whoever stopped the run may not wait for long
                self._send_status()
            self._closing.set()
            if self._wait_for(self._sending, _PATIENCE_FOR_VALUES):
                self._wait_for(self._uploading, _PATIENCE_FOR_FILES)
        finally:
            self.stop(status)

    def stop(self, status: Status | None) -> None:
        """Send the status and no more, and say what is left for a later command."""
        self._status, self._journal.closed = status, True
        self._closing.set()
        self._send_status()
        if not (unsent := self._unsent()):
            backlog.forget(self._journal, self._uri)
            return
        log.warning(
            f"MLflow lacks {'; '.join(unsent)}. The next command that uses the store sends what "
            f"is kept in {self._journal.output_folder}."
        )

    def _unsent(self) -> list[str]:
        if not self.sender:
            return ["the whole run"]
        unsent = ["the run's status"] if self._status and not self._has_status() else []
        if self.sender.has_values_left():
            unsent.append("some metrics, parameters or tags")
        uploader = self.sender.uploader
        if files := uploader.files_left():
            cause = next(iter(uploader.failed.values()), None)
            unsent.append(first_few(files) + (f" ({cause})" if cause else ""))
        return unsent
