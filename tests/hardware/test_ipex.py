"""Real IPEX on the CPU. `.ci/vendor-checks ipex` runs these."""

import json
import os
import subprocess
import sys

import pytest
import torch
from support.cli import Cli, tiny
from torch.testing import assert_close

pytestmark = pytest.mark.ipex
RATES = {"sgd": "optimizer=sgd optimizer.lr=0.01", "adamw": "optimizer=adamw optimizer.lr=2e-3"}
KEYS = "trainer.max_steps=30 trainer.check_val_every_n_epoch=9 trainer.gradient_clip_val=5"


FALLING = {
    (name, precision): ("maskrcnn", f"{KEYS} {rate} precision={precision} ema_decay=0.9")
    for name, rate in RATES.items()
    for precision in ("fp32", "bf16")
}
STEP = "optimizer=sgd optimizer.weight_decay=0 trainer.max_steps=2 finetune.train=all"
STEPPING = {
    "group norms": ("maskrcnn", STEP),
    "frozen norms": ("retinanet", f"{STEP} model.backbone.norm=frozen"),
    "layer norms": ("classifier", f"{STEP} model.backbone.name=test_convnext"),
}


@pytest.fixture(scope="module")
def plain(tmp_path_factory, tracking_uri):
    """The runs to compare with. Importing IPEX replaces kernels for good, so they come first."""
    cli, store = (
        Cli(tmp_path_factory.mktemp("plain"), tracking_uri),
        [f"tracking.uri={tracking_uri}"],
    )
    runs = {name: cli.train(*run, store) for name, run in (FALLING | STEPPING).items()}
    runs |= {
        f"{name} start": cli.train(*run, store, "optimizer.lr=0") for name, run in STEPPING.items()
    }
    assert "intel_extension_for_pytorch" not in sys.modules
    return runs


def fall(cli, run):
    losses = dict(cli.history(run, "train/loss"))
    return losses[10] - losses[30]


@pytest.mark.parametrize("name", STEPPING)
def test_every_weight_moves_as_it_does_without_ipex(cli, plain, name):
    start, optimized = plain[f"{name} start"].weights(), cli.train(*STEPPING[name], "ipex=true")
    changes = [
        {k: v - start[k] for k, v in run.weights().items()} for run in (optimized, plain[name])
    ]
    assert_close(*changes, atol=2e-6, rtol=0.05)


@pytest.mark.parametrize("name", FALLING, ids="-".join)
def test_the_loss_falls_as_it_does_without_ipex(cli, plain, name):
    optimized = cli.train(*FALLING[name], "ipex=true")
    assert "intel_extension_for_pytorch" in sys.modules
    assert fall(cli, plain[name]) > 0.2
    assert fall(cli, optimized) == pytest.approx(fall(cli, plain[name]), rel=0.25)
    scored = cli.evaluate(optimized, f"ipex=true precision={name[1]}")
    assert scored.metrics == pytest.approx(optimized.scores(), abs=0.05)
    checkpoint = optimized.checkpoint()
    for weights in (checkpoint["state_dict"], checkpoint["training"]["weights"]):
        assert {tensor.dtype for tensor in weights.values()} == {torch.float32}


def test_two_ranks_unfreezing_and_resuming(cli):
    keys = f"{RATES['adamw']} precision=bf16 ipex=true finetune.train=1 finetune.unfreeze_at=0.5"
    keys += " model.backbone.norm=frozen"
    run = cli.process("train", tiny("retinanet", keys, "trainer.devices=2 trainer.max_steps=4"))
    before = run.weights()
    cli.run(
        "train",
        [f"resume={run.folder}", f"output_dir={run.folder}"],
        "trainer.devices=1 trainer.max_steps=6",
    )
    assert run.checkpoint()["global_step"] == 6
    assert not torch.equal(*(w["backbone.body.conv1.0.weight"] for w in (before, run.weights())))


def test_the_checkpoint_loads_under_a_current_torch_without_ipex(cli):
    if not (python := os.environ.get("ANYDET_PYTHON")):
        pytest.skip("ANYDET_PYTHON does not name the interpreter of an ordinary installation")
    run = cli.train("classifier", KEYS, "precision=bf16 ipex=true")
    subprocess.run(
        [python, "-m", "anydet", "evaluate", f"checkpoint={run.path()}", "output_dir=new"],
        check=True,
    )
    scores = json.loads((cli.folder / "new" / "metrics.json").read_text(encoding="utf-8"))
    assert scores["val/top1"] == pytest.approx(run.metrics["val/top1"], abs=0.21)
