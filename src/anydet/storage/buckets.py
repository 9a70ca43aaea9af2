"""Object stores, through fsspec."""

import json
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import fsspec

from anydet.base.extras import require
from anydet.console.meter import Meter, side_console
from anydet.storage.atomic import move
from anydet.storage.cache import cache_entry
from anydet.storage.file_names import local_name, local_paths
from anydet_runtime.errors import UserError, first_line

_EXTRAS = {"s3": ("s3", "s3fs"), "gs": ("gcs", "gcsfs"), "gcs": ("gcs", "gcsfs")}
_VERSION_FIELDS = "size", "ETag", "generation", "md5Hash"


def is_bucket(place: str) -> bool:
    """Whether a place is an address in an object store that anydet knows."""
    return "://" in place and place.partition("://")[0] in _EXTRAS


@contextmanager
def bucket_errors(url: str, doing: str) -> Iterator[None]:
    """Report what an object store's client raises as a UserError."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # each store's client has errors of its own
        cause = "it does not exist" if isinstance(error, FileNotFoundError) else first_line(error)
        raise UserError(
            f"{url} cannot be {doing}: {cause}.\nCheck the address, network and credentials."
        ) from error


def open_bucket(url: str) -> tuple[Any, str]:
    """Return the file system, and the path in it. Credentials come from their usual places."""
    scheme, _, path = url.partition("://")
    extra, module = _EXTRAS[scheme]
    require(extra, f"A {scheme}:// address", module)
    if "@" in path.partition("/")[0]:
        raise UserError(f"A {scheme}:// address takes no credentials. Put them in the environment.")
    options: dict[str, Any] = {"use_listings_cache": False, "skip_instance_cache": True}
    if extra == "gcs" and os.environ.get("STORAGE_EMULATOR_HOST"):
        options["token"] = "anon"
    return fsspec.filesystem(scheme, **options), path.rstrip("/")


def _listing(system: Any, path: str, pattern: str | None) -> dict[str, dict[str, Any]]:
    found = (
        system.glob(f"{path}/{pattern}", detail=True) if pattern else system.find(path, detail=True)
    )
    files = {key: info for key, info in found.items() if info["type"] == "file" and key[-1] != "/"}
    if not files:
        raise FileNotFoundError(path)
    return files


def mirror(url: str, pattern: str | None = None) -> Path:
    """Return a local copy of a prefix or an object. Only what has changed is fetched."""
    system, path = open_bucket(url)
    with cache_entry("buckets", url.rstrip("/"), pattern) as entry, bucket_errors(url, "read"):
        try:
            files = _listing(system, path, pattern)
        except Exception as error:
            if type(error).__name__ != "NoCredentialsError":
                raise
            system = fsspec.filesystem("s3", anon=True)  # a public bucket
            files = _listing(system, path, pattern)
        # The copy keeps the last folder's name, which may say what split it is.
        top, record = entry / "files", entry / "versions.jsonl"
        base = top / local_name(path, "data")
        held = {}
        with suppress(OSError, ValueError):
            for line in record.read_text(encoding="utf-8").splitlines():
                held.update(json.loads(line))
        versions = {key: [info.get(f) for f in _VERSION_FIELDS] for key, info in files.items()}
        names = {key: key.removeprefix(path).lstrip("/") for key in files}
        places = local_paths(url, names, base, all_needed=bool(pattern))
        for gone in {file for file in top.rglob("*") if file.is_file()} - set(places.values()):
            gone.unlink()
        needed = [
            key for key in places if held.get(key) != versions[key] or not places[key].exists()
        ]

        def fetch(key: str) -> str:
            places[key].parent.mkdir(parents=True, exist_ok=True)
            system.get_file(key, str(partial := places[key].with_name(f".{places[key].name}")))
            if partial.stat().st_size != files[key]["size"]:
                raise OSError(f"{key} arrived with the wrong size")
            move(partial, places[key])
            return key

        pool = ThreadPoolExecutor(16)
        try:
            with (
                record.open("a", encoding="utf-8") as log,
                Meter(side_console(), "copying", len(needed)) as meter,
            ):
                for done, key in enumerate(pool.map(fetch, needed), 1):
                    print(json.dumps({key: versions[key]}), file=log, flush=True)
                    meter.update(done)
        finally:
            pool.shutdown(cancel_futures=True)
    return base
