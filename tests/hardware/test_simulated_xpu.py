"""The real XPU accelerator, strategy and precision classes, on a simulated device."""

import json
import os
import subprocess
import sys

import pytest
from support.cli import MODELS, REPOSITORY, Run, timed, tiny

KEYS = "optimizer=sgd schedule=step schedule.drops=[] ema_decay=0.9 trainer.log_every_n_steps=1"


@pytest.fixture(scope="module")
def simulated(tmp_path_factory, tracking_uri):
    """Runs every command in one process. Returns their outcomes, their folder and their output."""
    folder, commands = tmp_path_factory.mktemp("simulated"), {}
    for model in MODELS:
        commands[model] = "train", tiny(model, KEYS, f"accelerator=xpu output_dir={model}"), None
        commands[f"{model} resumed"] = "train", [f"resume={model}", "trainer.max_steps=3"], None
        auto = f"accelerator=auto precision=auto output_dir={model}_auto trainer.max_steps=1"
        commands[f"{model} auto"] = "train", tiny(model, auto), None
    commands["benchmark"] = "benchmark", timed("retinanet", "accelerator=xpu output_dir=b"), None
    commands["doctor"] = "doctor", ["accelerator=xpu"], None
    commands["corrupted"] = (
        "doctor",
        ["accelerator=xpu", "precision=fp32"],
        "aten._embedding_bag.default",
    )
    (folder / "commands.json").write_text(json.dumps(commands), encoding="utf-8")
    variables = {"PYTHONPATH": str(REPOSITORY / "tests"), "MLFLOW_TRACKING_URI": tracking_uri}
    done = subprocess.run(
        [sys.executable, "-m", "support.simulated_xpu", "commands.json"],
        cwd=folder,
        env=os.environ | variables | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stdout[-1500:] + done.stderr[-4000:]
    outcomes = json.loads((folder / "commands.json").read_text(encoding="utf-8"))
    return outcomes, folder, done.stdout + done.stderr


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


def test_the_doctor_passes_the_device_and_catches_a_corrupted_operator(simulated):
    outcomes, _, text = simulated
    assert outcomes["doctor"] == {"code": 0, "convolutions": ["torch.bfloat16", "torch.float32"]}
    assert "fp16 refused" in text and "Simulated Arc, 16 GiB" in text
    assert outcomes["corrupted"]["code"] == 1
    assert "disagrees with the CPU on RoIAlign in fp32." in text
