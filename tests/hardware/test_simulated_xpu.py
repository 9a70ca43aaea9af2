"""The real XPU accelerator, strategy and precision classes, on a simulated device."""

import re

import pytest
from support.cli import MODELS, Run, timed, tiny
from support.datasets import write_coco
from support.sam import publish_sam
from support.simulation import simulate
from torch.testing import assert_close
from torch.utils import backend_registration

pytestmark = pytest.mark.skipif(
    not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"),
    reason="this torch cannot register a device from Python",
)
KEYS = "optimizer=sgd schedule=step schedule.drops=[] ema_decay=0.9 trainer.log_every_n_steps=1"


DOCTOR = ["accelerator=xpu", "timed_steps=0", "trainer.devices=1"]


@pytest.fixture(scope="module")
def simulated(tmp_path_factory, tracking_uri):
    commands = {}
    for model in MODELS:
        commands[model] = "train", tiny(model, KEYS, f"accelerator=xpu output_dir={model}"), None
        commands[f"{model} resumed"] = "train", [f"resume={model}", "trainer.max_steps=3"], None
        auto = f"accelerator=auto precision=auto output_dir={model}_auto trainer.max_steps=1"
        commands[f"{model} auto"] = "train", tiny(model, auto), None
    commands["benchmark"] = "benchmark", timed("retinanet", "accelerator=xpu output_dir=b"), None
    fused = "accelerator=xpu optimizer.fused=true"
    commands["fused"] = "train", tiny("classifier", fused), None
    commands["doctor"] = "doctor", [*DOCTOR, "precision=bf16"], None
    return simulate(commands, tmp_path_factory.mktemp("simulated"), tracking_uri)


@pytest.mark.parametrize("model", MODELS)
def test_training_validating_and_resuming_match_the_cpu(simulated, cli, model):
    outcomes, folder, _ = simulated
    for name in (model, f"{model} resumed"):
        assert outcomes[name] == {"code": 0, "convolutions": ["torch.float32"]}
    device, cpu = Run(folder / model), cli.train(model, KEYS, "trainer.max_steps=3")
    losses = [cli.history(run, "train/loss") for run in (device, cpu)]
    assert [step for step, _ in losses[0]] == [1, 2, 3]
    assert dict(losses[0]) == pytest.approx(dict(losses[1]), rel=1e-4)
    assert device.scores() == pytest.approx(cpu.scores(), abs=1e-3)
    assert cli.evaluate(device).metrics == pytest.approx(device.scores(), abs=1e-3)


@pytest.mark.parametrize("model", MODELS)
def test_auto_picks_the_device_and_autocasts_on_it(simulated, model):
    outcomes, folder, _ = simulated
    assert outcomes[f"{model} auto"] == {"code": 0, "convolutions": ["torch.bfloat16"]}
    config = Run(folder / f"{model}_auto").config
    assert (config["accelerator"], config["precision"]) == ("xpu", "bf16")


def test_the_benchmark_reports_the_devices_own_memory(simulated):
    outcomes, folder, _ = simulated
    assert outcomes["benchmark"]["code"] == 0
    assert Run(folder / "b").metrics["benchmark/peak_memory_megabytes"] == 7e-6


def test_a_fused_optimiser_is_refused_where_it_would_need_float64(simulated):
    outcomes, _, text = simulated
    assert outcomes["fused"]["code"] == 1
    assert "optimizer.fused=true cannot be used: its kernels compute in float64" in text


def test_the_doctor_passes_the_device(simulated):
    outcomes, _, text = simulated
    assert outcomes["doctor"] == {"code": 0, "convolutions": ["torch.bfloat16"]}
    assert "fp16 refused" in text and "Simulated Arc, 16 GiB" in text
    assert "optimizer=sgd  ok  not fused" in text and "optimizer=adamw  ok  not fused" in text


@pytest.mark.slow
def test_the_doctor_catches_a_corrupted_operator_and_an_optimiser_that_cannot_run(
    tmp_path, tracking_uri
):
    commands = {
        "corrupted": ("doctor", [*DOCTOR, "precision=fp32"], "aten._embedding_bag.default"),
        "fused": ("doctor", [*DOCTOR, "precision=fp32", "output_dir=fused"], "always fused"),
    }
    outcomes, _, text = simulate(commands, tmp_path, tracking_uri)
    assert [outcome["code"] for outcome in outcomes.values()] == [1, 1]
    assert "disagrees with the CPU on RoIAlign in fp32." in text
    assert "These checks failed: optimizer=sgd, optimizer=adamw." in text
    report = (tmp_path / "fused" / "report.txt").read_text(encoding="utf-8")
    assert "optimizer=adamw  FAILED  Required aspect fp64" in report and "Traceback" in report


@pytest.mark.slow
def test_masks_from_boxes_are_those_of_the_cpu(cli, tmp_path):
    def edit(content):
        content["annotations"] = [x | {"segmentation": []} for x in content["annotations"]]

    root, sam = write_coco(tmp_path / "set", edit=edit, images=2), publish_sam(tmp_path / "sam")
    keys = ["make=masks", f"data.root={root}", f"weights={sam}", "accelerator=xpu"]
    commands = {
        name: ("label", [*keys, f"precision={name}", f"output_dir={name}"], None)
        for name in ("fp32", "bf16")
    }
    outcomes, folder, _ = simulate(commands, tmp_path, cli.tracking_uri)
    assert [outcome["code"] for outcome in outcomes.values()] == [0, 0]
    cpu = cli.run("label", keys, "accelerator=cpu precision=fp32")
    name = "labels/annotations/instances_val.json"
    assert cpu.metrics["masks_made"] and Run(folder / "fp32").read(name) == cpu.read(name)


@pytest.mark.slow
def test_two_devices_give_the_losses_and_scores_of_one(cli, tmp_path):
    keys = f"{KEYS} optimizer.lr=0.05 model.backbone.norm=group model.score_threshold=0"
    two = "accelerator=xpu trainer.devices=2 data.batch_size=1 output_dir=two"
    commands = {"two": ("train", tiny("maskrcnn", keys, two), None)}
    outcomes, _, text = simulate(commands, tmp_path, cli.tracking_uri)
    assert outcomes["two"]["code"] == 0 and "2 x xpu" in text, text
    assert not re.search(r"\w+Warning", text), text  # Python's; torch's own log lacks a timer here
    devices, one = Run(tmp_path / "two"), cli.train("maskrcnn", keys)
    losses = [dict(cli.history(run, "train/loss")) for run in (devices, one)]
    assert list(losses[0]) == [1, 2] and losses[0] == pytest.approx(losses[1], rel=1e-4)
    assert_close(devices.weights(), one.weights(), atol=2e-5, rtol=1e-3)
    assert devices.scores() == pytest.approx(one.scores(), abs=1e-3)


@pytest.mark.slow
def test_the_doctor_checks_both_devices_together_and_each_precision_on_the_second(
    tmp_path, tracking_uri
):
    commands = {"doctor": ("doctor", ["accelerator=xpu", "device=1", "timed_steps=0"], None)}
    outcomes, _, text = simulate(commands, tmp_path, tracking_uri)
    assert outcomes["doctor"] == {"code": 0, "convolutions": ["torch.bfloat16", "torch.float32"]}
    assert "2 devices  ok" in text
