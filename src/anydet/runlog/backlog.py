"""The journals on this machine that MLflow may not have in full, for a later command to send."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from anydet.base.redaction import without_credentials
from anydet.runlog.journal import Journal
from anydet.runlog.sender import Sender
from anydet.storage.atomic import write_text
from anydet.storage.cache import cache_root, short_hash


def _folder(uri: str) -> Path:
    return cache_root() / "unsent" / short_hash(without_credentials(uri))


def remember(journal: Journal, uri: str, start: dict[str, Any]) -> None:
    """List a journal as not yet sent to the store at `uri`."""
    with suppress(OSError):  # resuming the run still sends it
        entry = json.dumps({"folder": str(journal.output_folder), "start": start})
        write_text(_folder(uri) / f"{short_hash(journal.output_folder)}.json", entry)


def forget(journal: Journal, uri: str) -> None:
    """Take a journal off the list."""
    with suppress(OSError):
        (_folder(uri) / f"{short_hash(journal.output_folder)}.json").unlink()


def send_backlog(uri: str) -> None:
    """Send what earlier runs could not.

    A journal that is locked belongs to a run that is alive, and sends it itself.
    """
    for path in sorted(_folder(uri).glob("*.json")):
        with suppress(Exception):  # another run's trouble must not stop this one
            entry = json.loads(path.read_text(encoding="utf-8"))
            if (journal := Journal(Path(entry["folder"]))).exists():
                with journal.lock.acquire(timeout=0):
                    (sender := Sender(journal, uri, entry["start"])).catch_up()
                    sender.uploader.catch_up()
                    if not (sender.has_values_left() or sender.uploader.failed):
                        forget(journal, uri)
            else:
                forget(journal, uri)
