"""Windows' rules for names and paths, switched on wherever the tests run."""

import re
from pathlib import Path

import pytest
from PIL import Image
from support.archives import zipped
from support.datasets import load, write_class_folders, write_image

from anydet.datasets.discovery import places
from anydet.deploy.pictures import Pictures
from anydet.runlog.store import open_experiment
from anydet.storage import (
    archives,
    atomic,
    buckets,
    downloads,
    file_names,
    remote_outputs,
)
from anydet.storage.outputs import check_output_dir
from anydet_runtime.errors import UserError
from anydet_runtime.inputs import finding, path_lengths
from anydet_runtime.inputs.finding import find_images
from anydet_runtime.inputs.frames import Frame
from anydet_runtime.outputs.predicted import Predicted

FORBIDDEN = ["10:30.jpg", "why?.xml", 'a "b"/1.jpg', "etc./1.jpg", "cat /1.jpg", "aux/1.jpg"]
FORBIDDEN += ["NUL.jpg", "com1.tar.json", "a|b.txt"]
TOO_LONG = "too long for Windows(.|\n)*LongPathsEnabled"


def save_picture(picture, path):
    Pictures(path.parent, {"cat": 0.5}, None).add(Predicted(path.name, Frame(picture), [], []))


@pytest.fixture
def windows(monkeypatch):
    monkeypatch.setattr(file_names, "_WINDOWS", True)
    for module in (path_lengths, finding):
        monkeypatch.setattr(module, "paths_are_limited", lambda: True)


def unpacked(folder, *names):
    (folder / "a.zip").write_bytes(zipped({name: name for name in names}))
    archives.unpack(folder / "a.zip", target := folder / "target")
    return {p.relative_to(target).as_posix() for p in target.rglob("*") if p.is_file()}


def of_length(folder, length, suffix=""):
    return folder / ("x" * (length - len(str(folder)) - 1 - len(suffix)) + suffix)


@pytest.mark.parametrize("name", FORBIDDEN)
def test_an_image_or_label_file_that_windows_cannot_name_is_refused(windows, tmp_path, name):
    with pytest.raises(UserError, match=f"{re.escape(name.split('/')[0])}.*\nRename it"):
        unpacked(tmp_path, "fine.jpg", name)
    assert not any((tmp_path / "target").iterdir())


@pytest.mark.skipif(file_names._WINDOWS, reason="is Windows")
def test_other_systems_keep_those_names(tmp_path):
    assert unpacked(tmp_path, *FORBIDDEN) == set(FORBIDDEN)


def test_litter_that_windows_cannot_name_is_left_out(windows, tmp_path):
    fine = {"a.jpg", "console/1.jpg", "com10.jpg", "a.nul.jpg", "é 猫 [1] 50%.jpg", "README"}
    litter = "a.jpg:Zone.Identifier", "Icon\r", "__MACOSX/10:30.jpg", "._why?.jpg", "x" * 250
    assert unpacked(tmp_path, *fine, *litter) == fine


@pytest.mark.parametrize("pair", [("a.jpg", "A.jpg"), ("cat/1.jpg", "Cat/2.jpg")])
def test_names_that_differ_in_case_stay_apart_or_are_refused(tmp_path, monkeypatch, pair):
    (tmp_path / "probe").touch()
    if not (tmp_path / "PROBE").exists():
        assert unpacked(tmp_path, *pair) == set(pair)
        monkeypatch.setattr(file_names, "_are_one_name", lambda *_: True)
    with pytest.raises(UserError, match="one name on this disk"):
        unpacked(tmp_path, *pair)


def test_a_buckets_keys_follow_the_same_rules(windows, bucket):
    system, path = buckets.open_bucket(url := f"{bucket}/10:30")
    for name in ("a.jpg", "a.jpg:Zone.Identifier"):
        system.pipe_file(f"{path}/{name}", b"1")
    copy = buckets.mirror(url)
    assert (copy.name, [file.name for file in copy.iterdir()]) == ("10_30", ["a.jpg"])
    system.pipe_file(f"{path}/11:00.json", b"2")
    with pytest.raises(UserError, match=r"holds '11:00\.json'"):
        buckets.mirror(url)
    assert buckets.mirror(f"{url}/11:00.json").name == "11_00.json"
    with remote_outputs.mirrored(f"{bucket}/run 12:00", continues=False) as folder:
        assert folder.name == "run 12_00"


def test_a_download_gets_a_name_that_windows_allows(windows, monkeypatch):
    monkeypatch.setattr(downloads, "download", lambda url, path: path.touch())
    for name, local in (("10:30%3F.json", "10_30_.json"), ("con.json", "_.json"), ("..", "data")):
        assert places.local_tree("key", f"http://127.0.0.1/{name}").root.name == local


def test_a_long_path_in_a_dataset_is_not_passed_over(windows, tmp_path):
    root = write_class_folders(tmp_path / "data", {"cat": 3, "dog": 3})
    write_image(of_length(root / "cat", 259, ".jpg"))
    of_length(root / "cat", 260, ".log").touch()
    assert sum(map(len, load(root, task="classes").splits.values())) == 7
    image = write_image(of_length(root / "dog", 260, ".jpg"))
    for source in (root, root / "dog/*.jpg"):
        with pytest.raises(UserError, match=TOO_LONG):
            load(source, task="classes")
        with pytest.raises(UserError, match=TOO_LONG):
            find_images(str(source))
    image.unlink()
    of_length(root, 257).mkdir()
    with pytest.raises(UserError, match=TOO_LONG):
        load(root, task="classes")


def test_a_long_path_is_refused_before_it_is_written(windows, tmp_path):
    picture = Image.new("RGB", (8, 8))
    for attempt in (
        lambda: unpacked(tmp_path, "x" * 240 + ".jpg"),
        lambda: downloads.download("http://127.0.0.1:1/a", of_length(tmp_path, 255)),
        lambda: check_output_dir(str(of_length(tmp_path, 200))),
        lambda: open_experiment(f"sqlite:///{of_length(tmp_path, 200)}/mlflow.db", "name"),
        lambda: save_picture(picture, of_length(tmp_path, 259, ".png")),
    ):
        with pytest.raises(UserError, match=TOO_LONG):
            attempt()
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a.zip", "target"]


def test_a_picture_that_the_disk_cannot_name_gets_a_cure(tmp_path):
    with pytest.raises(UserError, match="pictures=false"):
        save_picture(Image.new("RGB", (8, 8)), tmp_path / ("x" * 300) / "a.png")


def test_deleted_photos_are_no_class_of_a_drive(tmp_path):
    write_class_folders(tmp_path, {"cat": 3, "dog": 3, "$RECYCLE.BIN": 3})
    assert load(tmp_path, task="classes").class_names == ("cat", "dog")


def test_an_unpacked_archive_waits_for_a_virus_scanner(tmp_path, monkeypatch):
    refusals, replace = [PermissionError()], Path.replace

    def scanned(source, target):
        if refusals:
            raise refusals.pop()
        return replace(source, target)

    monkeypatch.setattr(atomic, "_RETRIES", 1)
    monkeypatch.setattr(Path, "replace", scanned)
    (tmp_path / "a.zip").write_bytes(zipped({"a.jpg": ""}))
    assert (places.local_tree("key", str(tmp_path / "a.zip")).root / "a.jpg").is_file()
