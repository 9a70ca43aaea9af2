"""From the place that a key names to local files: a path, a glob, a zip archive or a URL."""

import filecmp
import logging
import shutil
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

import requests

from anydet.base.redaction import without_credentials
from anydet.datasets.stored_settings import check_given
from anydet.datasets.tree import Tree
from anydet.storage import archives, buckets, downloads
from anydet.storage.atomic import move
from anydet.storage.cache import cache_entry, short_hash
from anydet.storage.file_names import local_name
from anydet_runtime.errors import UserError
from anydet_runtime.inputs.file_kinds import file_stamp
from anydet_runtime.inputs.path_lengths import SHORTER_DATA_FOLDER, check_length

log = logging.getLogger(__name__)


def _unpacked(archive: Path, encoding: str | None) -> Path:
    with cache_entry("archives", archive) as entry:
        whole = entry / short_hash(file_stamp(str(archive)), encoding, archives.NAME_ENCODINGS)
        if not whole.exists():
            for outdated in entry.iterdir():
                shutil.rmtree(outdated, ignore_errors=True)
            archives.unpack(archive, entry / "partial")
            move(entry / "partial", whole)
    return whole


def _version_file(copy: Path) -> Path:
    """Where a download notes its file's ETag or date."""
    return copy.with_name(f"{copy.name}.version")


def _may_have_changed(url: str, copy: Path) -> bool:
    """Asks for the headers alone, by GET, since a signed address refuses other methods."""
    headers = {"Accept-Encoding": "identity"}
    try:
        with requests.get(url, headers=headers, stream=True, timeout=10) as response:
            response.raise_for_status()
    except OSError:  # which includes all of requests' errors
        place = without_credentials(url)
        log.warning(f"{place} cannot be reached, so the copy that was fetched earlier is used.")
        return False
    tag = response.headers.get("ETag") or response.headers.get("Last-Modified")
    version, size = _version_file(copy), str(copy.stat().st_size)
    stored = version.read_text(encoding="utf-8") if version.exists() else None
    return not tag or tag != stored or response.headers.get("Content-Length", size) != size


def _fetch_again(url: str, copy: Path) -> None:
    """An unchanged copy stays untouched, so that what was unpacked and indexed from it stays."""
    fresh = copy.with_name(".fresh") / copy.name
    fresh.parent.mkdir(exist_ok=True)
    downloads.download(url, fresh)
    if not filecmp.cmp(fresh, copy, shallow=False):
        move(fresh, copy)
    if _version_file(fresh).exists():
        move(_version_file(fresh), _version_file(copy))
    shutil.rmtree(fresh.parent)


def _downloaded(url: str) -> Path:
    with cache_entry("downloads", url) as entry:
        path = entry / local_name(unquote(urlsplit(url).path), "data")
        if not path.exists():
            downloads.download(url, path)
        elif _may_have_changed(url, path):
            _fetch_again(url, path)
    return path


def _is_zip(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix.lower() == ".zip" or file.read(4) == b"PK\x03\x04"


def local_tree(key: str, value: str, root: Path | None = None, encoding: str | None = None) -> Tree:
    """The files that a key names. A relative path is tried under `root`, then as it is.

    `encoding` is that of the names in an archive, which is unpacked anew when it changes.
    """
    check_given(key, value)
    folder, _, name = value.replace("\\", "/").rpartition("/")
    pattern = name if "*" in name else None
    if pattern and "://" not in value and Path(root or "", value).expanduser().exists():
        pattern = None  # the star is part of a name
    if buckets.is_bucket(value):
        tried = [buckets.mirror(folder if pattern else value, pattern)]
    elif value.startswith(("http://", "https://")):
        tried, pattern = [_downloaded(value)], None
    elif value.startswith("file://"):
        tried, pattern = [Path(url2pathname(urlsplit(value).path))], None
    elif "://" in value:
        raise UserError(f"{key}={value}: use a folder, a zip file, or an s3, gs or https address.")
    else:
        given = Path(folder + "/" * value.startswith("/") if pattern else value).expanduser()
        tried = [root / given, given] if root else [given]
    for path in map(Path.absolute, tried):
        if path.exists() and (not pattern or any(Tree(path, pattern).folders.values())):
            return Tree(_unpacked(path, encoding) if _is_zip(path) else path, pattern)
    check_length(tried[0], SHORTER_DATA_FOLDER)
    raise UserError(
        f"{key}: {tried[0].absolute() / (pattern or '')} does not exist. Check the path."
    )
