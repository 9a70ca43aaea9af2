"""The wait for data is the device's, also while the host runs ahead of it."""

from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from support.datasets import load, write_coco

from anydet.batches.loading.loaders import Loaders
from anydet.datasets.settings import AugmentSettings
from anydet.hardware.distributed.ranks import Ranks
from anydet.tasks import MASKS
from anydet.training.callbacks import monitor
from anydet.training.device_time import device_clock


@pytest.fixture
def gpu(monkeypatch):
    """A device with a queue: it is `busy_until` some time, which may lie after the `host`'s."""
    state = SimpleNamespace(host=0.0, busy_until=0.0)

    class Event:
        def __init__(self, enable_timing):
            assert enable_timing

        def record(self):
            self.time = max(state.host, state.busy_until)

        def synchronize(self):
            state.host = max(state.host, self.time)

        def elapsed_time(self, later):
            assert later.time <= state.host
            return 1000 * (later.time - self.time)

    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(monitor, "perf_counter", lambda: state.host)
    return state


@pytest.mark.parametrize(("loading", "share"), [(0.9, 0.02), (2.0, 0.5), (4.0, 0.75)])
def test_a_replayed_step_of_one_second_waits_only_for_a_slower_loader(
    gpu, tmp_path, loading, share
):
    dataset = load(write_coco(tmp_path), num_workers=2)
    index = dataset.splits["train"]
    loader = Loaders(dataset.settings, MASKS, cores=16).training(
        index, AugmentSettings(), 0, range(1), 1
    )
    timeline = mock.Mock(global_batch=2, accumulation=1)
    module = mock.Mock(ranks=Ranks(), loggers=[], device=torch.device("cuda"))
    module.recipe.timeline, trainer = timeline, SimpleNamespace(train_dataloader=loader)

    def read():
        gpu.host = max(gpu.host, gpu.busy_until)
        return torch.ones(1)

    losses = monitor.LossMonitor(module, index, every=50)
    outputs, batch = {"names": ["all"], "terms": mock.Mock(cpu=read)}, mock.Mock()
    losses.on_train_start(trainer, module)
    for step in range(1, 101):
        gpu.host += loading
        losses.on_train_batch_start()
        gpu.busy_until, module.global_step = max(gpu.host, gpu.busy_until) + 1, step
        losses.on_train_batch_end(trainer, module, outputs, batch, step - 1)
    assert losses.totals()["train/data_wait"] == pytest.approx(share, abs=0.015)
    if loading < 1:
        assert losses.data_hint() is None
    else:
        assert losses.data_hint().endswith("Raise data.num_workers from 2, as there are 16 cores.")


def test_a_device_that_cannot_time_events_has_no_clock(monkeypatch):
    monkeypatch.setattr(torch.xpu, "Event", mock.Mock(side_effect=RuntimeError))
    assert device_clock(torch.device("xpu")) is None and device_clock(torch.device("cpu")) is None
