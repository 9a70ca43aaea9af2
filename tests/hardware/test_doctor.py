from importlib import import_module

import pytest
import torch
from support.graph_stand_in import give_cpu_graphs
from support.kernels import use_kernels_on_cpu

from anydet.cli.main import run_command
from anydet.training.averaging import WeightAverage
from anydet.workflows.doctor import examine as doctor

QUICK = "accelerator=cpu precision=fp32 timed_steps=0"


@pytest.fixture
def without_operators(monkeypatch):
    monkeypatch.setattr(doctor, "compare_with_cpu", lambda hardware: [])


@pytest.mark.parametrize(
    ("owner", "name", "cause"),
    [
        (WeightAverage, "update", "average unchanged"),
        (import_module("torch.optim.sgd"), "sgd", "weights unchanged"),
    ],
)
def test_an_update_that_does_nothing_fails_and_is_in_the_report(
    cli, without_operators, monkeypatch, owner, name, cause
):
    monkeypatch.setattr(doctor, "get_args", lambda kinds: ["sgd"])
    monkeypatch.setattr(owner, name, lambda *args, **kwargs: None)
    error, report = cli.refused("doctor", QUICK), cli.folder / "run0" / "report.txt"
    assert "These checks failed: optimizer=sgd." in error and str(report) in error
    text = report.read_text(encoding="utf-8")
    assert f"optimizer=sgd  FAILED  the steps left the {cause}" in text
    assert torch.__version__ in text and "Traceback" in text


def test_an_absent_device_leaves_a_report_too(cli):
    with pytest.raises(SystemExit):
        run_command("doctor", ["accelerator=tpu"])
    (report,) = cli.folder.glob("outputs/*/report.txt")
    assert "Error: accelerator=tpu is not available" in report.read_text(encoding="utf-8")


@pytest.mark.slow
def test_two_ranks_and_the_timed_step(cli, without_operators):
    run = cli.run("doctor", QUICK, "trainer.devices=2 timed_steps=1 timed_size=64")
    report = (run.folder / "report.txt").read_text(encoding="utf-8")
    assert run.text.startswith(report) and report.endswith("Every check passed.\n")
    assert "2 devices  ok" in report and report.count("x torchvision's speed") == 1


@pytest.mark.slow
def test_the_doctor_replays_a_step_where_there_are_graphs(cli, without_operators, monkeypatch):
    give_cpu_graphs(monkeypatch.setattr)
    use_kernels_on_cpu(monkeypatch.setattr)
    monkeypatch.setattr("anydet.ops.triton.operators._BINS_AT_ONCE", 2048)
    monkeypatch.setattr(doctor, "GPU_TYPES", {"cpu"})
    monkeypatch.setattr(doctor, "get_args", lambda kinds: ["adamw"])
    text = cli.run("doctor", QUICK).text
    assert "kernels in use: NMS, matching, RoIAlign" in text and "3 steps replayed" in text
