"""Sending a journal's artifacts, pictures, tables and models to MLflow.

They have a cursor and a thread of their own, since they go to another place than the metrics do,
which may be slow or may refuse them.
"""

import json
from typing import Any

from mlflow import MlflowClient
from mlflow.utils.mlflow_tags import MLFLOW_LOGGED_ARTIFACTS
from PIL import Image

from anydet.base.redaction import without_secrets
from anydet.runlog.journal import Event, Journal
from anydet.runlog.logged_models import send_model
from anydet_runtime.errors import first_line

_KINDS = {"artifact", "picture", "table", "model"}


def _file_of(event: Event) -> str:
    ((kind, content),) = event.items()
    return content if kind == "artifact" else f"the {kind} {content.get('file', content['name'])}"


class Uploader:
    """Uploads the files that a journal names. One that fails does not hold up the others.

    `failed` has the cause for each artifact that is still to be uploaded.
    """

    def __init__(self, journal: Journal, client: MlflowClient, run_id: str) -> None:
        self._journal, self._client, self._run_id = journal, client, run_id
        self._cursor = journal.cursor("uploads")  # it stays before the first that has failed
        self._offset = self._cursor.offset if self._cursor.run_id == run_id else 0
        self.failed: dict[str, str] = {}
        self._again: dict[str, Event] = {}

    def _send_file(self, name: str) -> None:
        path = self._journal.output_folder / name
        if path.is_dir():
            self._client.log_artifacts(self._run_id, str(path), name)
        elif path.exists():
            self._client.log_artifact(self._run_id, str(path), name.rpartition("/")[0] or None)

    def _send(self, kind: str, content: Any) -> None:
        client, run_id, folder = self._client, self._run_id, self._journal.output_folder
        if kind == "artifact":
            self._send_file(content)
        elif kind == "picture" and (folder / content["file"]).exists():
            with Image.open(folder / content["file"]) as picture:
                series = {"key": content["name"], "step": content["step"]}
                client.log_image(run_id, picture, **series, synchronous=True)
        elif kind == "table":  # `log_table` would append a resumed run's rows to the earlier ones
            name, columns = f"{content['name']}.json", content["columns"]
            rows = list(zip(*columns.values(), strict=True))
            client.log_dict(run_id, {"columns": list(columns), "data": rows}, name)
            client.set_tag(
                run_id, MLFLOW_LOGGED_ARTIFACTS, json.dumps([{"path": name, "type": "table"}])
            )
        elif kind == "model":
            send_model(client, run_id, folder, content)

    def _upload(self, event: Event) -> None:
        key = _file_of(event)
        try:
            self._send(*next(iter(event.items())))
        except Exception as error:  # each kind of artifact store has errors of its own
            self.failed[key], self._again[key] = without_secrets(first_line(error)), event
        else:
            self.failed.pop(key, None)

    def catch_up(self, retry: bool = False) -> None:
        """Upload what is new, and with `retry` what has failed."""
        for key in list(self.failed) if retry else ():
            if not self._journal.closed:
                self._upload(self._again[key])
        for event, offset in self._journal.events(self._offset):
            if self._journal.closed:
                return
            if event.keys() & _KINDS:
                self._upload(event)
                self._record_progress(offset)
            self._offset = offset
        self._record_progress(self._offset)

    def _record_progress(self, offset: int) -> None:
        moved = (self._cursor.run_id, self._cursor.offset) != (self._run_id, offset)
        if moved and not (self.failed or self._journal.closed):
            self._cursor.move(self._run_id, offset)

    def files_left(self) -> list[str]:
        """Those that have failed, and those that have yet to be tried."""
        waiting = (event for event, _ in self._journal.events(self._offset))
        names = [*self.failed, *(_file_of(event) for event in waiting if event.keys() & _KINDS)]
        return list(dict.fromkeys(names))
