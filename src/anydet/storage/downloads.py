"""Downloads over HTTP that go on where they stopped, and COCO 2017's."""

import shutil
import time
from collections.abc import Iterable
from pathlib import Path

import requests

from anydet.console.meter import Meter, side_console
from anydet.storage.archives import unpack
from anydet.storage.atomic import move
from anydet.storage.cache import cache_entry
from anydet_runtime.errors import UserError, first_line
from anydet_runtime.inputs.path_lengths import SHORTER_DATA_FOLDER, check_length

_ATTEMPTS = 4  # in a row that bring nothing new


def _continue(url: str, partial: Path) -> None:
    """Raises OSError unless `partial` ends up with the size that the server declares."""
    have, version = partial.stat().st_size, partial.with_suffix(".version")
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    if have and version.exists():  # a file that has changed since is sent whole
        headers["If-Range"] = version.read_text(encoding="utf-8")
    with requests.get(url, headers=headers, stream=True, timeout=30) as response:
        if response.status_code == 416:
            if response.headers.get("Content-Range") == f"bytes */{have}":
                return
            partial.write_bytes(b"")
        response.raise_for_status()
        have = have if response.status_code == 206 else 0
        total = have + int(response.headers.get("Content-Length") or 0)
        if tag := response.headers.get("ETag") or response.headers.get("Last-Modified"):
            version.write_text(tag, encoding="utf-8")
        meter = Meter(
            side_console(), f"downloading {partial.stem}, MB", total // 10**6, have // 10**6
        )
        with meter, partial.open("ab" if have else "wb") as file:
            for chunk in response.iter_content(2**16):
                have += file.write(chunk)
                meter.update(have // 10**6)
    if "Content-Length" in response.headers and have != total:
        raise OSError(f"it has {have:,} bytes instead of {total:,}")


def download(url: str, path: Path) -> None:
    """`path` appears only when it is whole."""
    partial, failures = path.with_name(f"{path.name}.partial"), 0
    check_length(partial, SHORTER_DATA_FOLDER)
    partial.touch()
    while True:
        before = partial.stat().st_size
        try:
            _continue(url, partial)
            move(partial, path)
            return
        except OSError as error:  # which includes all of requests' errors
            failures = 0 if partial.stat().st_size > before else failures + 1
            response = getattr(error, "response", None)
            refused = response is not None and response.status_code in (401, 403, 404)
            if refused or failures == _ATTEMPTS:
                raise UserError(
                    f"{url} could not be downloaded: {first_line(error)}.\nCheck the address and "
                    "the network. The same command goes on where this one stopped."
                ) from error
            time.sleep(0.25 * failures**2)


def download_coco(site: str, root: Path, splits: Iterable[str]) -> None:
    """Add what `root` lacks of COCO 2017. Nothing that is there is replaced."""
    wanted = {"annotations": "annotations/annotations_trainval2017.zip"}
    wanted |= {f"{split}2017": f"zips/{split}2017.zip" for split in splits if split != "test"}
    with cache_entry("downloads", root):
        for folder, address in wanted.items():
            if (root / folder).exists():
                continue
            # On the disk that the user chose for 20 GB, and hidden from discovery.
            scratch = root / f".downloading-{folder}"
            archive = scratch / Path(address).name
            try:
                scratch.mkdir(parents=True, exist_ok=True)
                if not archive.exists():
                    download(f"{site.rstrip('/')}/{address}", archive)
                unpack(archive, scratch)
                move(scratch / folder, root / folder)
            except OSError as error:
                raise UserError(
                    f"COCO cannot be put in {root}: {first_line(error)}. Choose another data.root."
                ) from error
            shutil.rmtree(scratch)
