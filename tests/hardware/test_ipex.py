"""Real IPEX on the CPU. `.ci/vendor-checks ipex` runs these."""

import json
import os
import subprocess
import sys

import pytest
import torch
from support.cli import tiny

pytestmark = pytest.mark.ipex
RATES = {"sgd": "optimizer=sgd optimizer.lr=0.01", "adamw": "optimizer=adamw optimizer.lr=2e-3"}
KEYS = "trainer.max_steps=30 trainer.check_val_every_n_epoch=9 trainer.gradient_clip_val=5"


def fall(cli, run):
    losses = dict(cli.history(run, "train/loss"))
    return losses[10] - losses[30]


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("optimizer", RATES)
def test_the_loss_falls_as_it_does_without_ipex(cli, optimizer, precision):
    keys = f"{KEYS} {RATES[optimizer]} precision={precision} ema_decay=0.9"
    plain, optimized = (cli.train("maskrcnn", keys, f"ipex={flag}") for flag in (False, True))
    assert "intel_extension_for_pytorch" in sys.modules
    assert fall(cli, plain) > 0.2
    assert fall(cli, optimized) == pytest.approx(fall(cli, plain), rel=0.25)
    checkpoint = optimized.checkpoint()
    for weights in (checkpoint["state_dict"], checkpoint["training"]["weights"]):
        assert {tensor.dtype for tensor in weights.values()} == {torch.float32}


def test_two_ranks_unfreezing_and_resuming(cli):
    keys = f"{RATES['adamw']} precision=bf16 ipex=true finetune.train=1 finetune.unfreeze_at=0.5"
    run = cli.process("train", tiny("retinanet", keys, "trainer.devices=2 trainer.max_steps=4"))
    before = run.weights()
    cli.run(
        "train",
        [f"resume={run.folder}", f"output_dir={run.folder}"],
        "trainer.devices=1 trainer.max_steps=6",
    )
    assert run.checkpoint()["global_step"] == 6
    assert not torch.equal(
        *(w["backbone.body.layer1.0.conv1.weight"] for w in (before, run.weights()))
    )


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
