"""The threads that send a run's journal to MLflow, and sit out its outages.

The functions at the end are for `call_with_mlflow`. So that naming them is cheap, this module
imports MLflow only when one is called.
"""

import logging
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from anydet.errors import UserError, first_few, first_line
from anydet.redaction import without_credentials
from anydet.tracking import backlog
from anydet.tracking.journal import Event, Journal

if TYPE_CHECKING:
    from anydet.tracking.sender import Sender

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_SENDS = 2.0
_ATTEMPTS_AT_THE_END = 3


class _Delivery:
    """One thread sends the values, and another the files, so that neither holds up the other."""

    def __init__(self, folder: Path, uri: str, start: dict[str, Any], patient: bool) -> None:
        self.journal, self._uri, self._start = Journal(folder), uri, start
        self._sender: Sender | None = None
        self._closing, self._outage = threading.Event(), False
        if self._catch_up(may_fail=patient):
            backlog.send_backlog(uri, artifacts=False)
        backlog.remember(self.journal, uri, start)
        self._sending = threading.Thread(target=self._keep_sending, daemon=True)
        self._uploading = threading.Thread(target=self._keep_uploading, daemon=True)
        self._sending.start()
        self._uploading.start()

    @property
    def run_id(self) -> str | None:
        return self._sender.run_id if self._sender else None

    def _catch_up(self, may_fail: bool = True) -> bool:
        from anydet.tracking.sender import Sender

        try:
            self._sender = self._sender or Sender(self.journal, self._uri, self._start)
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
            f"{self.journal.output_folder}."
        )

    def _keep_uploading(self) -> None:
        if not self._outage:
            backlog.send_backlog(self._uri, artifacts=True)
        while not self._closing.wait(_SECONDS_BETWEEN_SENDS):
            if self._sender and not self._outage:
                self._sender.uploader.catch_up()
        self._sending.join()
        if self._outage or not self._sender:
            return
        (uploader := self._sender.uploader).catch_up(retry=True)
        if not uploader.failed:
            backlog.forget(self.journal, self._uri)
            return
        log.warning(
            f"MLflow has the metrics, and could not store {first_few(list(uploader.failed))}: "
            f"{next(iter(uploader.failed.values()))}. The files are in "
            f"{self.journal.output_folder}, and the next command that uses the store tries again."
        )

    def finish(self) -> None:
        self._closing.set()
        self._uploading.join()


_deliveries: dict[Path, _Delivery] = {}  # by output folder


def check_experiment(uri: str, name: str) -> None:
    """Refuse a store that cannot be used."""
    from anydet.tracking.store import open_experiment

    open_experiment(uri, name)


def start_delivery(folder: Path, uri: str, start: dict[str, Any], patient: bool) -> str | None:
    """Open the run of `folder`, and return its id. A `patient` run may have none yet."""
    _deliveries[folder] = _Delivery(folder, uri, start, patient)
    return _deliveries[folder].run_id


def deliver_unwritten(folder: Path, event: Event) -> None:
    """Send an event that a full disk has kept out of the journal."""
    if delivery := _deliveries.get(folder):
        delivery.journal.unwritten.append(event)


def finish_delivery(folder: Path, uri: str, start: dict[str, Any]) -> str | None:
    """Wait for the store to take everything, unless it is down, and return the run's id.

    If the process that started the delivery has died, this one takes over.
    """
    delivery = _deliveries.pop(folder, None) or _Delivery(folder, uri, start, patient=True)
    delivery.finish()
    return delivery.run_id
