"""A full disk, a killed worker and odd file names end in a message or in nothing at all."""

import json
import os
import signal
import sys
import time
from contextlib import contextmanager
from unittest import mock

import psutil
import pytest
from lightning.pytorch import Callback
from support.cli import Run, tiny
from support.datasets import write_class_folders, write_coco, write_image
from torch.utils.data._utils import signal_handling

import anydet
from anydet.workflows.train import command as train

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits and names")


@contextmanager
def files_limited_to(size):
    """The system then refuses a write part of the way through, as it does on a full disk."""
    import resource

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        # A module that is first imported here would leave half a .pyc, which breaks later imports.
        with mock.patch.object(sys, "dont_write_bytecode", True):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_full_disk_in_predict_inspect_and_a_report(cli, tmp_path):
    run, root = cli.train("retinanet"), write_coco(tmp_path / "data")
    model = [f"checkpoint={run.path()}"]
    for command, keys in (
        ("predict", [*model, f"source={root}", "pictures=false", "output_dir=found"]),
        ("inspect", [f"data.root={root}"]),
        ("evaluate", [*model, "tracking.enabled=false", "max_detections=1"]),
    ):
        with files_limited_to(6000):
            assert "Free some space" in cli.refused(command, keys)
    assert len(json.loads((cli.folder / "found/predictions.json").read_bytes())) in (10, 20, 30)


def test_a_full_output_disk_is_no_outage_and_the_run_is_marked_as_failed(cli, monkeypatch, caplog):
    def fill(plan, folder, *others, start=train._start_tracking):
        tracker = start(plan, folder, *others)
        for path in ("checkpoints/.last.ckpt.partial", ".tracking/.cursor.json.partial"):
            (folder / path).mkdir(parents=True)  # no file can be written in its place
        monkeypatch.setattr(tracker._journal, "_events", folder / "absent/events.jsonl")
        return tracker

    monkeypatch.setattr("anydet.runlog.run._SECONDS_BETWEEN_SENDS", 0.01)
    monkeypatch.setattr(train, "_start_tracking", fill)
    assert "could not be written" in cli.refused(
        "train", tiny("classifier", "tracking.experiment=full")
    )
    (tracked,) = cli.client.search_runs([cli.client.get_experiment_by_name("full").experiment_id])
    assert tracked.info.status == "FAILED" and "train/loss" in tracked.data.metrics
    assert "out of reach" not in caplog.text


def test_a_killed_worker_is_named_and_the_run_resumes(cli, monkeypatch):
    monkeypatch.setattr(signal_handling, "_SIGCHLD_handler_set", False)  # as in a new process
    others = psutil.Process().children(recursive=True)

    class Killer(Callback):
        def on_train_batch_start(self, trainer, *_):
            if trainer.global_step == 2:
                *_, worker = (
                    p for p in psutil.Process().children(recursive=True) if p not in others
                )
                worker.send_signal(signal.SIGKILL)
                time.sleep(60)  # torch's signal handler raises here, and not at a random place

    keys = "data.num_workers=1 trainer.max_steps=9 output_dir=run"
    with pytest.raises(
        anydet.UserError, match=r"(?s)worker that loads images has died.*step 2.*resume="
    ):
        anydet.train(tiny("classifier", keys), callbacks=[Killer()])
    assert anydet.train(["resume=run"]).metrics["train/steps"] == 9


def test_names_that_are_not_utf_8_or_are_very_long(cli, tmp_path):
    latin = os.fsdecode("café".encode("latin-1"))
    root = write_class_folders(tmp_path / "data", {latin: 4, "b": 4})
    for path in list(root.rglob("*.JPG")):
        path.rename(path.with_stem(latin + path.stem))
    run = cli.train("classifier", "data=custom report=true", [f"data.root={root}"])
    assert (run.folder / "report/confusion_matrix.png").is_file()
    assert (
        latin in Run(cli.run("inspect", [f"data.root={root}"]).folder).read("audit.json")["classes"]
    )

    names = [f"{latin}.png", "é" * 124 + "_1.png", "é" * 124 + "_2.png"]
    for name in names:
        write_image(tmp_path / "new" / name)
    found = cli.predict(run.path(), tmp_path / "new")
    assert {entry["file_name"] for entry in found.read("predictions.json")} == set(names)
    assert len(list(found.folder.glob("pictures/*.jpg"))) == 3
