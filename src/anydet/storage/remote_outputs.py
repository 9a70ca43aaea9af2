"""An `output_dir` in a bucket: a command works in a local folder, which is copied as it changes."""

import json
import logging
import platform
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from anydet.storage.atomic import PARTIAL
from anydet.storage.buckets import bucket_errors, is_bucket, open_bucket
from anydet.storage.cache import cache_root, short_hash
from anydet.storage.file_names import local_name, safe_parts
from anydet.storage.outputs import in_use, lock_folder
from anydet_runtime.errors import UserError, first_line
from anydet_runtime.inputs.file_kinds import file_stamp

log = logging.getLogger(__name__)

_HEARTBEAT = ".running"
_SECONDS_BETWEEN_COPIES = 10.0
_MISSED_HEARTBEATS = 3


class _Mirror:
    """A folder in a bucket, and its copy on this machine."""

    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        self.system, self.prefix = open_bucket(url)
        self.home = cache_root() / "outputs" / short_hash(self.url)
        self.folder = self.home / local_name(self.prefix, "run")
        self._owner = f"{platform.node()} {self.home}"
        self._copied: dict[str, object] = {}

    def _heartbeat(self) -> list | None:
        with suppress(FileNotFoundError):
            return json.loads(self.system.cat_file(f"{self.prefix}/{_HEARTBEAT}"))
        return None

    def check_idle(self) -> None:
        """A bucket has no locks, so a run on another machine shows by its changing heartbeat."""
        if (before := self._heartbeat()) and before[0] != self._owner:
            time.sleep(_MISSED_HEARTBEATS * _SECONDS_BETWEEN_COPIES)
            if self._heartbeat() not in (before, None):
                raise UserError(
                    f"{self.url} is in use by a run that is still going. Stop it first."
                )

    def beat(self) -> None:
        content = json.dumps([self._owner, time.time()]).encode()
        self.system.pipe_file(f"{self.prefix}/{_HEARTBEAT}", content)

    def _local_files(self) -> dict[str, object]:
        files = (path for path in self.folder.rglob("*") if path.is_file())
        names = sorted(path.relative_to(self.folder).as_posix() for path in files)
        kept = [n for n in names if not (n.endswith((PARTIAL, ".lock")) or ".unchecked" in n)]
        return {name: file_stamp(str(self.folder / name)) for name in kept}

    def download(self, continues: bool, trust_local: bool) -> None:
        heartbeat = self._heartbeat()
        keys = [key for key in self.system.find(self.prefix) if not key.endswith(("/", _HEARTBEAT))]
        if keys and not continues:
            raise in_use(self.url)
        # After a kill or an outage here, the local folder is ahead of the bucket.
        was_ours = heartbeat and heartbeat[0] == self._owner and self.folder.exists()
        if continues and trust_local and was_ours:
            return
        shutil.rmtree(self.folder, ignore_errors=True)
        for key in keys:
            if parts := safe_parts(key.removeprefix(self.prefix).lstrip("/")):
                (path := self.folder.joinpath(*parts)).parent.mkdir(parents=True, exist_ok=True)
                self.system.get_file(key, str(path))
        self._copied = self._local_files()

    def upload(self) -> None:
        # In the order of their names, so best.ckpt arrives before the last.ckpt that counts on it.
        for name, stamp in self._local_files().items():
            if self._copied.get(name) != stamp:
                with suppress(FileNotFoundError), (self.folder / name).open("rb") as local:
                    self.system.pipe_file(f"{self.prefix}/{name}", local.read())
                    self._copied[name] = stamp

    def finish(self) -> None:
        with bucket_errors(f"{self.url} (the outputs are in {self.folder})", "written"):
            self.upload()
            self.system.rm_file(f"{self.prefix}/{_HEARTBEAT}")


def _repeat(action: Callable[[], None], done: threading.Event, url: str) -> None:
    failing = False
    while not done.wait(_SECONDS_BETWEEN_COPIES):
        try:
            action()
            failing = False
        except Exception as error:
            if not failing:
                log.warning(
                    f"{url} cannot be written for now, and the run goes on: {first_line(error)}."
                )
            failing = True


@contextmanager
def mirrored(url: str, continues: bool, rank: int | None = None) -> Iterator[Path]:
    """Yield the local folder. With `continues`, it starts as a copy of what the bucket holds.

    Only a job's first process writes to the bucket. `rank` is None for a process that is alone.
    """
    if not is_bucket(url):
        raise UserError(f"output_dir={url} is neither a folder nor an s3:// or gs:// address.")
    mirror, done = _Mirror(url), threading.Event()
    if rank:  # it only reads, and may be on another machine
        mirror.folder = mirror.home.with_name(f"{mirror.home.name}-{rank}")
        with bucket_errors(url, "read"):
            mirror.download(continues=True, trust_local=False)
        yield mirror.folder
        return
    with ExitStack() as ending:
        ending.callback(lock_folder(mirror.home).release)
        with bucket_errors(url, "used"):
            mirror.check_idle()
            mirror.download(continues, trust_local=rank is None)
            mirror.beat()
        ending.callback(mirror.finish)
        for action in (mirror.beat, mirror.upload):
            thread = threading.Thread(target=_repeat, args=(action, done, url), daemon=True)
            thread.start()
            ending.callback(thread.join)
            ending.callback(done.set)
        yield mirror.folder
