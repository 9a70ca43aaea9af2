"""What experiment=auto makes of a device's speed and memory, and how a budget follows a GPU."""

import math
import time
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from support import graph_stand_in
from support.cli import tiny
from support.datasets import write_coco
from support.detr_family import publish

from anydet.config.compose import Composer
from anydet.config.schema import TrainJob, parse_recipe_job
from anydet.hardware.backends.cpu import Cpu
from anydet.hardware.backends.cuda import Cuda
from anydet.hardware.distributed.ranks import Ranks
from anydet.hardware.selection import Hardware
from anydet.training.callbacks import budget
from anydet.training.loops import TimelineLoop
from anydet.training.timeline import Timeline
from anydet.weights.published import Published
from anydet.workflows.invocation import Invocation
from anydet.workflows.train import trial
from anydet.workflows.train.auto import candidates, spending, start
from anydet.workflows.train.auto.choosing import choose_settings
from anydet.workflows.train.borrowing import Probe
from anydet.workflows.train.labels import Labels
from anydet.workflows.train.settling import settle as settle_plan
from anydet.workflows.train.trial import Trial


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """A CPU takes these at 320 pixels. Their epochs are short, so a long run is 12,000 images."""
    return write_coco(tmp_path_factory.mktemp("photos"), images=32)


def job_of(keys):
    config, given, _ = Composer("train").composed(keys)
    call = Invocation("train", config, keys, given=given)
    return parse_recipe_job(TrainJob, call.config), call


@pytest.fixture
def settle(photos, monkeypatch):
    """Chooses for a device that trains on `speed` images a second at the size that is tried."""

    monkeypatch.setattr(spending, "can_fetch_backbone", lambda model: True)
    monkeypatch.setattr(candidates, "PUBLISHED", [])  # whatever this machine has cached

    def settled(keys, speed, memory=0.02, loader_speed=math.inf, backend=Cuda):
        def take_trial(plan):
            settled.tried.append(plan.job)
            size = plan.job.data.batch_size
            return Trial(size / speed, size / loader_speed, size / speed, memory)

        settled.tried = []
        monkeypatch.setattr(spending, "take_trial", take_trial)
        monkeypatch.setattr("anydet.workflows.train.budget.take_trial", take_trial)
        job, call = job_of(["experiment=auto", f"data.root={photos}", *keys.split()])
        hardware = Hardware(backend(), [0], "bf16", [], None)
        return choose_settings(job, None, call, hardware, Ranks())

    return settled


def sizes(settled):
    job = settled.job
    return job.model_name, job.data.min_size, job.data.batch_size, job.trainer.max_steps


@pytest.mark.parametrize(
    ("keys", "device", "expected"),
    [
        ("budget_minutes=2", {"speed": 20}, ("maskrcnn_small", 320, 8, None)),
        ("budget_minutes=2", {"speed": 400}, ("maskrcnn_small", 640, 16, None)),
        ("budget_minutes=2", {"speed": 400, "loader_speed": 120}, ("maskrcnn_small", 480, 8, None)),
        ("budget_minutes=60", {"speed": 900}, ("maskrcnn", 640, 16, None)),
        ("budget_minutes=60", {"speed": 900, "memory": 0.25}, ("maskrcnn_small", 640, 8, None)),
        ("budget_minutes=60", {"speed": 900, "memory": math.nan}, ("maskrcnn", 640, 8, None)),
        ("", {"speed": 20}, ("maskrcnn_small", 480, 8, 375)),
        ("", {"speed": 20, "memory": 0.9}, ("maskrcnn_small", 320, 8, 1500)),
        ("", {"speed": 700}, ("maskrcnn", 640, 8, 1500)),
    ],
)
def test_a_gpu_gets_what_its_speed_its_loader_and_its_memory_allow(settle, keys, device, expected):
    settled = settle(keys, **device)
    assert sizes(settled) == expected
    (tried,) = settle.tried
    assert (tried.data.min_size, tried.data.batch_size, tried.augment.mosaic) == (480, 8, 0.6)
    printed = [word for choice in settled.choices for word in choice.overrides.split()]
    assert [x for x in printed if "batch_size" in x] == [f"data.batch_size={expected[2]}"]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (
            "budget_minutes=9 model=maskrcnn_small data.min_size=96",
            ("maskrcnn_small", 96, 32, None),
        ),
        ("budget_minutes=9 data.batch_size=3 compile=true", ("maskrcnn", 640, 3, None)),
        ("trainer.max_steps=4000", ("maskrcnn", 640, 8, 4000)),
    ],
)
def test_given_keys_win_on_a_fast_gpu(settle, keys, expected):
    settled = settle(keys, speed=900)
    assert sizes(settled) == expected and not settle.tried[0].compile
    assert settled.job.compile == ("compile" in keys)


def test_a_machine_without_the_larger_backbones_weights_keeps_the_small_one(settle, monkeypatch):
    monkeypatch.setattr(spending, "can_fetch_backbone", lambda model: "18" in model.backbone.name)
    assert sizes(settle("", speed=700)) == ("maskrcnn_small", 640, 8, 1500)


@pytest.mark.parametrize(("keys", "interval"), [("", 150), ("early_stopping_patience=3", None)])
def test_a_run_of_a_minute_or_two_validates_ten_times(settle, keys, interval):
    assert settle(keys, speed=700).job.trainer.val_check_interval == interval


def test_a_short_run_starts_without_a_trial(settle):
    assert sizes(settle("trainer.max_steps=200", speed=900)) == ("maskrcnn_small", 480, 8, 200)
    assert not settle.tried


@pytest.mark.parametrize(
    ("speed", "expected"), [(5, ("maskrcnn_small", 320)), (50, ("maskrcnn_small", 480))]
)
def test_a_cpu_keeps_its_small_batches_and_is_timed_again(settle, speed, expected):
    settled = settle("budget_minutes=10", speed, backend=Cpu)
    assert sizes(settled) == (*expected, 2, None) and settled.speed is None


def test_the_budget_starts_from_the_forecast_and_no_trial_marks_the_data(settle):
    job, labels, _, speed = settle("budget_minutes=2", speed=400)
    assert speed.step == pytest.approx(16 / 400 * (640 * 864) / (480 * 640))
    own, fresh = labels.for_job(job), Labels.read(job.data, job.task, None).for_job(job)
    assert (own.settings, own.report(), own.notes()) == (
        fresh.settings,
        fresh.report(),
        fresh.notes(),
    )


def test_a_gpus_trial_times_replayed_steps_alone(monkeypatch):
    """Only a replay takes time on this clock, so each timed step must have been exactly one."""
    graph_stand_in.give_cpu_graphs(monkeypatch.setattr)
    monkeypatch.setattr(trial, "_is_cpu", lambda _: False)
    replays = "anydet.training.callbacks.stopwatch.perf_counter"
    monkeypatch.setattr(replays, lambda: graph_stand_in.Graph.replays)
    monkeypatch.setattr(Cpu, "memory", lambda *_: {"reserved": 1})
    monkeypatch.setattr(torch.cpu, "mem_get_info", lambda _: (3, 8), raising=False)
    hardware = Hardware(Cpu(), [0], "fp32", [], None)
    found = trial.take_trial(settle_plan(*job_of(tiny("classifier")), hardware, Ranks()))
    assert (found.training, found.memory, graph_stand_in.Graph.captures) == (1, 0.25, 1)
    assert found.loading > 0


def test_a_budget_is_kept_through_slow_first_steps_and_a_host_that_runs_ahead(monkeypatch):
    """Steps take 20 ms, for a forecast of 40. Recording two graphs takes 15 s each."""
    now = SimpleNamespace(host=time.time(), device=time.time())
    monkeypatch.setattr(budget, "time", SimpleNamespace(time=lambda: now.host))
    plan, timeline = budget.Budget(120, now.host, 0.04, 0.0), Timeline(2800, 1, 45, 10**6, 16)
    module = mock.Mock(ranks=Ranks(), backend=Cuda(), **{"recipe.timeline": timeline})
    trainer = mock.Mock(global_step=0, fit_loop=mock.Mock(spec=TimelineLoop))
    outputs = {"terms": SimpleNamespace(cpu=lambda: setattr(now, "host", now.device))}
    fitting = budget.FitToBudget(module, plan, lead=30, record=lambda: None)
    while trainer.global_step < timeline.steps:
        trainer.global_step += 1
        now.device += 15 if trainer.global_step in (3, 6) else 0.02
        fitting.on_train_batch_end(trainer, module, outputs, None, 0)
    assert 112 < now.device - plan.started < 115  # the rest is for closing
    assert min(length for _, length in timeline.earlier_lengths) == 2800


@pytest.mark.parametrize(("speed", "model"), [(1, "rfdetr_seg"), (400, "maskrcnn_small")])
def test_a_fair_start_trains_whole_unless_imagenet_has_time_to_pass_it(
    settle, tmp_path, monkeypatch, speed, model
):
    publish("rf_detr_seg", tmp_path)
    record = Published(str(tmp_path), "rfdetr_seg", "MIT", cost=1)
    monkeypatch.setattr(candidates, "PUBLISHED", [record])
    monkeypatch.setattr(start, "probe_weights", lambda *_: Probe(24, (("cat", "star"),), 0.3, 0.5))
    job = settle("budget_minutes=2", speed).job
    assert (job.model_name, job.finetune.train) == (model, "auto")
    assert bool(job.finetune.borrow) == (model == "rfdetr_seg")
