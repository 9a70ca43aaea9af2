"""For real hardware: `pytest --accelerator=xpu tests/hardware/test_device.py`."""

import pytest
from support.cli import MODELS


@pytest.fixture
def accelerator(request):
    return f"accelerator={request.config.getoption('--accelerator')}"


def test_the_doctor_finds_no_mismatch(cli, accelerator):
    assert "Every check passed" in cli.run("doctor", accelerator, "timed_steps=0").text


@pytest.mark.parametrize("model", MODELS)
def test_a_model_learns_and_its_checkpoint_scores_alike_on_the_cpu(cli, accelerator, model):
    keys = "precision=auto optimizer.lr=2e-3 trainer.max_steps=30 trainer.check_val_every_n_epoch=9"
    run = cli.train(model, accelerator, keys, "augment.trivial_augment=false")
    losses = dict(cli.history(run, "train/loss"))
    assert losses[30] < losses[1]
    assert cli.evaluate(run, accelerator).metrics == pytest.approx(
        cli.evaluate(run).metrics, abs=0.05
    )
