"""From the place that a key names to local files: a path, a glob, a zip archive or a URL."""

import shutil
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

from anydet.data.discovery.tree import Tree
from anydet.errors import UserError
from anydet.storage import archives, buckets, downloads
from anydet.storage.atomic import move
from anydet.storage.cache import cache_entry, short_hash
from anydet.storage.file_names import local_name
from anydet.storage.files import file_stamp
from anydet.storage.path_lengths import SHORTER_DATA_FOLDER, check_length


def _unpacked(archive: Path) -> Path:
    with cache_entry("archives", archive) as entry:
        whole = entry / short_hash(file_stamp(str(archive)))
        if not whole.exists():
            for outdated in entry.iterdir():
                shutil.rmtree(outdated, ignore_errors=True)
            archives.unpack(archive, entry / "partial")
            move(entry / "partial", whole)
    return whole


def _downloaded(url: str) -> Path:
    with cache_entry("downloads", url) as entry:
        path = entry / local_name(unquote(urlsplit(url).path), "data")
        if not path.exists():
            downloads.download(url, path)
    return path


def _is_zip(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix.lower() == ".zip" or file.read(4) == b"PK\x03\x04"


def local_tree(key: str, value: str, root: Path | None = None) -> Tree:
    """A relative path is tried under `root`, then in the working folder."""
    folder, _, name = value.replace("\\", "/").rpartition("/")
    pattern = name if "*" in name else None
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
            return Tree(_unpacked(path) if _is_zip(path) else path, pattern)
    check_length(tried[0], SHORTER_DATA_FOLDER)
    raise UserError(
        f"{key}: {tried[0].absolute() / (pattern or '')} does not exist. Check the path."
    )
