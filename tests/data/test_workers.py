"""Loader workers where they are spawned, as on Windows and macOS."""

import multiprocessing
import pickle

import numpy as np
import pytest
import torch
from support.cli import tiny
from support.datasets import load, write_coco

from anydet.datasets.settings import DataSettings
from anydet.hardware.backends.xpu import Xpu
from anydet.hardware.distributed import cluster as membership
from anydet.hardware.distributed.ranks import Ranks
from anydet.hardware.selection import Hardware
from anydet.tasks import MASKS
from anydet.training.validation import ValidationModule
from anydet.workflows.devices import make_loaders


@pytest.fixture
def spawning():
    before = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("spawn", force=True)
    yield
    multiprocessing.set_start_method(before, force=True)


def test_a_worker_maps_the_cached_index_instead_of_copying_it(tmp_path):
    index = load(write_coco(tmp_path)).splits["train"]
    copied = pickle.loads(pickle.dumps(index))
    assert copied.fingerprint() == index.fingerprint() and len(copied.vertices.values)
    assert isinstance(copied.vertices.values.base, np.memmap)
    assert copied.vertices.values.base.filename == index.vertices.values.base.filename
    part = index.select_images(np.array([1]))
    assert pickle.loads(pickle.dumps(part)).fingerprint() == part.fingerprint()


@pytest.mark.parametrize(("start", "alone"), [("spawn", 4), ("fork", 14)])
def test_a_gpu_gets_workers_by_its_share_of_the_cores_whatever_the_threads(
    start, alone, monkeypatch
):
    monkeypatch.setattr("anydet.batches.loading.loaders.start_method", lambda: start)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    monkeypatch.setattr(membership.os, "cpu_count", lambda: 16)
    monkeypatch.setattr(membership.os, "sched_getaffinity", lambda _: range(16), raising=False)
    one_of_four = membership.Cluster("torchrun", 0, 4, 0, 4, "127.0.0.1", 1)
    for member, workers in ((None, alone), (one_of_four, 3)):
        hardware = Hardware(Xpu(), [0], "bf16", [], member)
        loaders = make_loaders(DataSettings(), MASKS, False, hardware, Ranks())
        assert loaders._workers() == workers


@pytest.mark.slow
def test_workers_outlast_a_validation(spawning, cli, monkeypatch, recwarn):
    seen, start = [], ValidationModule.on_validation_epoch_end

    def note_workers(self):
        seen.append({child.pid for child in multiprocessing.active_children()})
        start(self)

    monkeypatch.setattr(ValidationModule, "on_validation_epoch_end", note_workers)
    keys = "data.num_workers=1 trainer.max_steps=3 trainer.val_check_interval=1"
    cli.run("train", tiny("classifier", keys))
    assert len(seen) == 3 and len(seen[0]) == 2 and seen[0] == seen[1]
    assert not [warning for warning in recwarn if "persistent_workers" in str(warning.message)]
