"""The commands under Windows' own Python. `.ci/vendor-checks windows` runs them under Wine.

A new process takes long to import torch there, so commands run in this one where they can.
"""

import csv
import ctypes
import signal
import sys
import threading
from contextlib import ExitStack

import numpy as np
import pytest
from PIL import Image
from support.archives import zipped
from support.cli import Cli, Run, tiny
from support.datasets import load, write_class_folders, write_coco, write_image
from support.sweeps import assert_a_trial_stops_with_its_sweep
from torch.testing import assert_close

from anydet.batches.loading.loaders import Loaders
from anydet.cli.main import run_command
from anydet.hardware.selection import select_backend
from anydet.storage.atomic import write_text
from anydet.tasks import BOXES
from anydet.training.module import TrainingModule
from anydet_runtime.errors import UserError
from anydet_runtime.inputs.path_lengths import paths_are_limited
from anydet_runtime.stop_requests import StopRequest, handlers_restored

pytestmark = [
    pytest.mark.windows,
    pytest.mark.skipif(sys.platform != "win32", reason="not Windows"),
]

CLASSES = "café", "猫"  # the second is not in Western code pages
STEPS = 60


def write_coloured_classes(folder, shades):
    """Red photos, and blue ones."""
    for name, colour in zip(CLASSES, ((1, 0, 0), (0, 0, 1)), strict=True):
        (folder / name).mkdir(parents=True)
        for shade in shades:
            photo = Image.new("RGB", (64, 48), tuple(shade * part for part in colour))
            photo.save(folder / name / f"{shade}.jpg")
    return folder


@pytest.fixture(scope="module", params=["maskrcnn", "classifier"])
def job(request, tmp_path_factory, tracking_uri):
    """A model, its keys, and a folder of six photos. Paths have a drive, a space and an accent."""
    folder = tmp_path_factory.mktemp("mes données")
    if request.param == "maskrcnn":
        photos = write_coco(folder / "data", names=CLASSES) / "val"
    else:
        write_coloured_classes(folder / "data/train", range(100, 250, 25))
        photos = write_coloured_classes(folder / "data/val", (130, 180, 230))
    keys = (
        f"data=custom trainer.max_steps={STEPS} trainer.val_check_interval={STEPS} "
        "optimizer.lr=0.004 checkpoint_every_steps=20 augment.trivial_augment=false"
    )
    places = [f"data.root={folder / 'data'}", f"tracking.uri={tracking_uri}"]
    return Cli(folder, tracking_uri), tiny(request.param, keys, places), photos


@pytest.fixture(scope="module")
def run(job):
    cli, arguments, _ = job
    return cli.run("train", arguments, "data.num_workers=1 report=true log_model=true")


def monitored(run):
    return "top1" if "best/top1" in run.metrics else "segm/AP"


def test_a_model_learns_with_a_loader_worker_and_is_tracked(job, run):
    cli = job[0]
    assert run.metrics["train/steps"] == STEPS
    assert run.metrics.get("val/top1") == 1 or run.metrics["val/segm/AP50"] > 0.05
    tracked = cli.tracked(run)
    assert tracked.info.status == "FINISHED"
    assert tracked.data.metrics[f"val/{monitored(run)}"] == run.metrics[f"val/{monitored(run)}"]
    artifacts = {each.path for each in cli.client.list_artifacts(tracked.info.run_id)}
    assert {"config.yaml", "metrics.json", "model", "progress", "report"} <= artifacts


def test_a_resumed_run_equals_the_one_with_a_worker(job, run, monkeypatch):
    cli, arguments, _ = job
    cut, training_step = Run(cli.folder / "cut"), TrainingModule.training_step

    def crashing(self, *batch):
        return training_step(self, *batch) if self.global_step < 45 else 1 / 0

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(TrainingModule, "training_step", crashing)
        cli.run("train", arguments, [f"output_dir={cut.folder}"])
    assert cut.checkpoint()["global_step"] == 40
    run_command("train", [f"resume={cut.folder}"])
    assert_close(cut.weights(), run.weights(), atol=0, rtol=0)
    assert cut.scores() == run.scores() and cli.tracked(cut).info.status == "FINISHED"


def test_an_onnx_export_predicts_what_its_checkpoint_does(job, run):
    cli, _, photos = job
    export = cli.export(run, "format=onnx")
    assert export.read("export.json")["verdict"] == "passed"
    assert not list(export.folder.glob(".unchecked*"))
    own, exported = (
        cli.predict(file, photos, "precision=fp32") for file in (run.path("best"), export.model)
    )
    expected, actual = own.read("predictions.json"), exported.read("predictions.json")
    names = {path.relative_to(photos).as_posix() for path in photos.rglob("*.*")}
    assert {entry["file_name"] for entry in expected} == names
    assert {entry["category_name"] for entry in expected} == set(CLASSES)
    assert len(list(own.folder.glob("pictures/**/*.jpg"))) == 6
    for key in {"score", "bbox", "category_id"} & set(expected[0]):
        values = [[entry[key] for entry in entries] for entries in (actual, expected)]
        np.testing.assert_allclose(*values, atol=0.01)


def test_an_openvino_export_is_moved_into_place_after_its_check(cli):
    """The runtime maps the weights, and Windows moves no file that is mapped."""
    export = cli.export(cli.train("classifier"), "format=openvino")
    assert export.read("export.json")["verdict"] == "passed"
    assert (export.folder / "model.bin").is_file() and not list(export.folder.glob(".unchecked*"))


def test_a_sweep_runs_two_trials_with_a_loader_worker(cli):
    keys = "data.num_workers=1 output_dir=sweep"
    arguments = tiny("classifier", keys, "optimizer.lr=0.001,0.01")
    run_command("train", [*arguments, "-m"])
    with (cli.folder / "sweep/ranking.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert sorted(row["optimizer.lr"] for row in rows) == ["0.001", "0.01"]
    trials = [Run(cli.folder / "sweep" / row["folder"]) for row in rows]
    assert [float(row["best/top1"]) for row in rows] == [t.metrics["best/top1"] for t in trials]
    assert trials[0].metrics["train/loss"] != trials[1].metrics["train/loss"]
    tracked = list(map(cli.tracked, trials))
    assert [each.info.status for each in tracked] == ["FINISHED"] * 2
    assert len({each.data.tags["mlflow.parentRunId"] for each in tracked}) == 1


def test_a_trial_saves_and_stops_when_its_sweep_is_killed(cli):
    keys = "seed=1,2 trainer.max_steps=100000 trainer.val_check_interval=100000"
    assert_a_trial_stops_with_its_sweep(cli, [*tiny("classifier", keys), "-m"])


def test_ctrl_c_is_only_noted_while_a_worker_is_awaited(tmp_path):
    dataset = load(write_coco(tmp_path), batch_size=2, min_size=64, num_workers=1)
    batches = iter(Loaders(dataset.settings, BOXES).evaluation(dataset.splits["val"]))
    with handlers_restored():
        (request := StopRequest()).listen()
        threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()  # it is still starting
        assert len(list(batches)) == 3 and request


def test_a_file_is_replaced_once_its_reader_has_closed_it(tmp_path):
    reader = write_text(tmp_path / "a.json", "old").open("rb")
    with pytest.raises(PermissionError):
        write_text(tmp_path / "b.json", "").replace(reader.name)
    threading.Timer(0.5, reader.close).start()
    assert write_text(tmp_path / "a.json", "new").read_bytes() == b"new"


def test_an_archive_loses_no_image_to_the_rules_for_names(tmp_path):
    photo = write_image(tmp_path / "photo.png").read_bytes()
    ranks = {f"{name}/{n}.png": photo for name in CLASSES for n in range(3)}

    def images(*more):
        (archive := tmp_path / "a.zip").write_bytes(zipped(ranks | dict.fromkeys(more, photo)))
        return sum(map(len, load(archive, task="classes").splits.values()))

    assert images("café/0.png:Zone.Identifier", "café/Icon\r") == 6
    for name in ("café/10:30.png", "café/why?.png", "café/nul.png", "aux/0.png", "café./9.png"):
        with pytest.raises(UserError, match="Windows allows no name"):
            images(name)
    for name in ("café/0.PNG", "Café/9.png"):
        with pytest.raises(UserError, match="one name on this disk"):
            images(name)


@pytest.fixture
def register():
    """A function that sets values in the registry until the test ends. Only Wine's is touched."""
    import winreg

    if not hasattr(ctypes.WinDLL("ntdll"), "wine_get_version"):
        pytest.skip("changes the machine's registry, so it runs under Wine only")
    kinds = {int: winreg.REG_DWORD, str: winreg.REG_SZ, list: winreg.REG_MULTI_SZ}
    with ExitStack() as undo:

        def set_values(place, **values):
            place = rf"SYSTEM\CurrentControlSet\{place}"
            key = undo.enter_context(winreg.CreateKey(winreg.HKEY_LOCAL_MACHINE, place))
            for name, value in values.items():
                winreg.SetValueEx(key, name, 0, kinds[type(value)], value)
                undo.callback(winreg.DeleteValue, key, name)

        yield set_values


def test_a_long_path_is_refused_until_the_limit_is_lifted(tmp_path, register, request):
    request.addfinalizer(paths_are_limited.cache_clear)
    write_image(write_class_folders(tmp_path, {"cat": 3, "dog": 2}) / "dog" / f"{'x' * 240}.png")
    with pytest.raises(UserError, match="LongPathsEnabled"):
        load(tmp_path, task="classes")
    register(r"Control\FileSystem", LongPathsEnabled=1)
    paths_are_limited.cache_clear()
    assert sum(map(len, load(tmp_path, task="classes").splits.values())) == 6


@pytest.mark.parametrize(
    ("vendor", "name", "listed_in"),
    [
        ("8086", "xpu", "HardwareID"),
        ("1002", "rocm", "HardwareID"),
        ("10DE", "cuda", "CompatibleIDs"),
    ],
)
def test_auto_names_a_gpu_that_this_torch_cannot_use(register, vendor, name, listed_in):
    for device, kind, notices in (("4F90", "0403", 0), ("56A0", "0300", 1)):  # sound, then display
        card = rf"PCI\VEN_{vendor}&DEV_{device}"
        lists = {listed_in: [f"{card}&REV_08", f"{card}&CC_{kind}00", f"{card}&CC_{kind}"]}
        register(rf"Enum\{card}\0", ClassGUID="{4d36e97e-e325-11ce-bfc1-08002be10318}", **lists)
        backend, said = select_backend("auto")
        assert backend.name == "cpu"
        assert [f"a GPU for accelerator={name}" in each for each in said] == [True] * notices
