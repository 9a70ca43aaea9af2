"""Archives, buckets and downloads."""

import shutil
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from support.archives import zipped
from support.datasets import load, write_coco, write_image

from anydet.base import extras
from anydet.storage import archives, downloads
from anydet.storage.buckets import open_bucket
from anydet_runtime.errors import UserError


def files_of(folder, root=None):
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(root or folder).as_posix(): path.read_bytes() for path in paths}


def test_an_archive_is_unpacked_once_for_all_ranks(tmp_path, monkeypatch):
    files = files_of(write_coco(tmp_path / "source"))
    members = {f"my data/{name}".replace("/", "\\"): data for name, data in files.items()}
    (archive := tmp_path / "data.ZIP").write_bytes(zipped(members))
    unpacked, unpack = [], archives.unpack
    monkeypatch.setattr(archives, "unpack", lambda *paths: unpacked.append(unpack(*paths)))
    with ThreadPoolExecutor(3) as ranks:
        assert [len(d.splits["val"]) for d in ranks.map(load, [archive] * 3)] == [6] * 3
    assert len(unpacked) == 1
    archive.write_bytes(zipped(files_of(write_coco(tmp_path / "other", images=4))))
    assert len(load(archive).splits["val"]) == 4
    archive.write_bytes(archive.read_bytes()[:-30])
    with pytest.raises(UserError, match=r"data\.ZIP cannot be unpacked"):
        load(archive)


@pytest.mark.parametrize("name", ["../out", "a/../../out", "..\\out", "{}/out", "C:\\out"])
def test_an_archive_cannot_write_outside_its_folder(tmp_path, name):
    (tmp_path / "a.zip").write_bytes(zipped({"fine": "", name.format(tmp_path): ""}))
    with pytest.raises(UserError, match="outside its folder"):
        archives.unpack(tmp_path / "a.zip", tmp_path / "target")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a.zip", "target"]


def test_an_archive_that_would_swell_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("large", "")
        archive.getinfo("large").file_size = 2**31
    with pytest.raises(UserError, match="past the limit"):
        load(tmp_path / "a.zip")


@pytest.mark.slow
@pytest.mark.parametrize("bucket", ["s3", "gs"], indirect=True)
def test_training_reads_from_a_bucket(cli, tmp_path, bucket):
    system, path = open_bucket(f"{bucket}/sets/one")
    files = files_of(local := write_coco(tmp_path / "data"))
    for name, data in files.items():
        system.pipe_file(f"{path}/{name}", data)
    system.pipe_file(f"{path}.zip", zipped(files))
    roots = f"{bucket}/sets/one", local
    remote, plain = (cli.train("maskrcnn", "data=custom", [f"data.root={root}"]) for root in roots)
    assert remote.metrics["train/loss"] == plain.metrics["train/loss"]
    assert remote.config["data"]["root"] == roots[0]
    assert len(load(f"{roots[0]}.zip").splits["train"]) == 6

    copy = Path(load(roots[0]).splits["val"].file(0)).parents[1]
    stamps = {file: file.stat().st_mtime_ns for file in copy.rglob("*.png")}
    system.pipe_file(f"{path}/val/1_0.png", write_image(tmp_path / "new.png").read_bytes())
    system.rm_file(f"{path}/val/1_1.png")
    assert len(load(roots[0], max_dropped=0.2).splits["val"]) == 5
    changed = [
        f.name for f, stamp in stamps.items() if not f.exists() or f.stat().st_mtime_ns != stamp
    ]
    assert sorted(changed) == ["1_0.png", "1_1.png"]
    with pytest.raises(UserError, match="sets/two cannot be read: it does not exist"):
        load(f"{bucket}/sets/two")


def test_a_bucket_needs_its_extra(monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"anydet\[gcs\]"):
        load("gs://somewhere")


class Site(BaseHTTPRequestHandler):
    """Serves `files` with ranges, and hangs up once it has sent `budget` bytes."""

    def do_GET(self):
        site = self.server
        if self.path not in site.files:
            return self.send_error(404)
        data, asked = site.files[self.path], self.headers.get("Range")
        fresh = self.headers.get("If-Range") in (None, str(hash(data)))
        start = int(asked[6:-1]) if asked and fresh else 0
        site.starts.append(start)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", len(data) - start)
        self.send_header("ETag", hash(data))
        self.end_headers()
        sent = data[start : start + site.budget]
        site.budget -= len(sent)
        return self.wfile.write(sent)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setattr(downloads, "_ATTEMPTS", 2)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Site)
    server.starts, server.budget, server.url = [], 10**9, f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("changes", [False, True])
def test_an_interrupted_download_goes_on_where_it_stopped(tmp_path, site, changes):
    site.files, site.budget = {"/a": bytes(range(256)) * 2000}, 3 * 2**16
    with pytest.raises(UserError, match="goes on where this one stopped"):
        downloads.download(f"{site.url}/a", tmp_path / "a")
    assert not (tmp_path / "a").exists()
    site.budget = 10**9
    if changes:
        site.files["/a"] = site.files["/a"][::-1]
    downloads.download(f"{site.url}/a", tmp_path / "a")
    assert (tmp_path / "a").read_bytes() == site.files["/a"]
    assert site.starts[-1] == (0 if changes else 3 * 2**16)


def test_coco_is_downloaded_on_request(cli, tmp_path, site):
    source = write_coco(tmp_path / "source", ("train2017", "val2017"))
    site.files = {
        "/annotations/annotations_trainval2017.zip": zipped(
            files_of(source / "annotations", source)
        ),
        **{
            f"/zips/{name}.zip": zipped(files_of(source / name, source))
            for name in ("train2017", "val2017")
        },
    }
    keys = f"data=coco data.download_from={site.url}"
    assert "data.download=true" in cli.refused("inspect", keys) and not site.starts
    assert (
        cli.run("inspect", keys, "data.download=true samples=0").read("audit.json")["val"]["images"]
        == 6
    )
    assert files_of(cli.folder / "data/coco") == files_of(source)
    shutil.rmtree(cli.folder / "data/coco/val2017")
    cli.run("inspect", keys, "data.download=true samples=0")
    assert len(site.starts) == 4


def test_an_address_is_fetched_again_once_its_file_has_changed(tmp_path, site, monkeypatch, caplog):
    fetched, download, url = [], downloads.download, f"{site.url}/a.zip"
    monkeypatch.setattr(downloads, "download", lambda *given: fetched.append(download(*given)))
    for count, times in ((6, 1), (4, 2)):
        source = write_coco(tmp_path / f"of {count}", images=count)
        site.files = {"/a.zip": zipped(files_of(source))}
        assert [len(load(url).splits["val"]) for _ in range(2)] == [count] * 2
        assert len(fetched) == times
    site.files = {}
    assert len(load(url).splits["val"]) == 4 and "fetched earlier" in caplog.text


def test_a_signed_address_is_used_and_not_stored(cli, tmp_path, site):
    site.files = {"/a.zip?key=hunter2": zipped(files_of(write_coco(tmp_path / "source")))}
    run = cli.train("retinanet", "data=custom", [f"data.root={site.url}/a.zip?key=hunter2"])
    stored = [path.read_bytes() for path in run.folder.rglob("*") if path.is_file()]
    assert not any(b"hunter2" in data for data in stored)
    assert "hunter2" not in run.text + str(cli.tracked(run).data)
