"""Sending a journal's artifacts to MLflow.

They have a cursor and a thread of their own, since they go to another place than the metrics do,
which may be slow or may refuse them.
"""

from mlflow import MlflowClient

from anydet.errors import first_line
from anydet.redaction import without_credentials
from anydet.tracking.journal import Journal


class Uploader:
    """Uploads the files that a journal names. One that fails does not hold up the others.

    `failed` has the cause for each artifact that is still to be uploaded.
    """

    def __init__(self, journal: Journal, client: MlflowClient, run_id: str) -> None:
        self._journal, self._client, self._run_id = journal, client, run_id
        self._cursor = journal.cursor("uploads")  # it stays before the first that has failed
        self._offset = self._cursor.offset if self._cursor.run_id == run_id else 0
        self.failed: dict[str, str] = {}

    def _upload(self, name: str) -> None:
        path = self._journal.output_folder / name
        try:
            if path.is_dir():
                self._client.log_artifacts(self._run_id, str(path), name)
            elif path.exists():
                self._client.log_artifact(self._run_id, str(path), name.rpartition("/")[0] or None)
        except Exception as error:  # each kind of artifact store has errors of its own
            self.failed[name] = without_credentials(first_line(error))
        else:
            self.failed.pop(name, None)

    def catch_up(self, retry: bool = False) -> None:
        """Upload what is new, and with `retry` what has failed."""
        for name in list(self.failed) if retry else ():
            self._upload(name)
        while events := self._journal.read(self._offset):
            for event, _ in events:
                if "artifact" in event:
                    self._upload(event["artifact"])
            self._offset = events[-1][1]
        moved = (self._cursor.run_id, self._cursor.offset) != (self._run_id, self._offset)
        if moved and not self.failed:
            self._cursor.move(self._run_id, self._offset)
