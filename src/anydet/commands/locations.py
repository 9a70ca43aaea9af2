"""Bringing the files and folders that a config names in buckets to this machine."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import Any

from anydet.errors import UserError


def is_remote(place: object) -> bool:
    return isinstance(place, str) and "://" in place


def local_file(place: str) -> str:
    """An OpenVINO model comes with its weights."""
    if not is_remote(place):
        return place
    from anydet.data.buckets import is_bucket, mirror

    if not is_bucket(place):
        raise UserError(f"{place} is neither a file nor an s3:// or gs:// address. Download it.")
    folder, _, name = place.rpartition("/")
    if not name.endswith(".xml"):
        return str(mirror(place))
    return str(mirror(folder, f"{PurePosixPath(name).stem}.*") / name)


@contextmanager
def local_outputs(config: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the config with local paths. What the command writes is copied to its bucket."""
    files = {
        key: local_file(config[key])
        for key in ("checkpoint", "predictions")
        if is_remote(config.get(key))
    }
    keys = [key for key in ("output_dir", "resume") if is_remote(config.get(key))]
    if not keys:
        yield config | files
        return
    from anydet.commands.remote_outputs import mirrored
    from anydet.hardware.membership import given_node

    url = config[keys[-1]]
    # A resumed run's count of nodes is in its stored config, which has yet to be fetched.
    by_name = config.get("resume") not in (None, "auto")
    alone = (config.get("trainer") or {}).get("num_nodes", 1) == 1 and not by_name
    with mirrored(url, bool(config.get("resume")), None if alone else given_node()) as folder:
        same = [key for key in keys if config[key].rstrip("/") == url.rstrip("/")]
        yield config | files | dict.fromkeys(same, str(folder))
