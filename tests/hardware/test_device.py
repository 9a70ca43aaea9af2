"""For real hardware: `pytest --accelerator=xpu tests/hardware/test_device.py`."""

import pytest
from support.cli import ALL_MODELS, tiny
from support.datasets import write_coco
from support.released import unpacked
from torch.testing import assert_close

from anydet_runtime.engines.onnx_providers import PROVIDERS


@pytest.fixture
def accelerator(request):
    return f"accelerator={request.config.getoption('--accelerator')}"


def test_the_doctor_finds_no_mismatch(cli, accelerator):
    assert "Every check passed" in cli.run("doctor", accelerator, "timed_steps=0").text


@pytest.mark.parametrize("model", ALL_MODELS)
def test_a_model_learns_and_its_checkpoint_scores_alike_on_the_cpu(cli, accelerator, model):
    keys = "precision=auto optimizer.lr=2e-3 trainer.max_steps=30 trainer.check_val_every_n_epoch=9"
    run = cli.train(model, accelerator, keys, "augment.trivial_augment=false")
    losses = dict(cli.history(run, "train/loss"))
    assert losses[30] < losses[1]
    assert cli.evaluate(run, accelerator).metrics == pytest.approx(
        cli.evaluate(run).metrics, abs=0.05
    )


@pytest.fixture
def gpu(request, accelerator):
    if request.config.getoption("--accelerator") not in ("cuda", "rocm", "xpu"):
        pytest.skip("needs --accelerator=cuda, rocm or xpu")
    return accelerator


def test_a_gpu_takes_every_kernel_and_replays_the_step(cli, gpu):
    text = cli.run("doctor", gpu, "timed_steps=0 trainer.devices=1").text
    assert "kernels in use: NMS, matching, RoIAlign" in text
    assert text.count("3 steps replayed") == 2


@pytest.mark.parametrize("model", ALL_MODELS)
def test_a_deterministic_run_has_the_same_bits_with_and_without_graphs(cli, gpu, model):
    keys = gpu, "precision=auto trainer.max_steps=12 +trainer.deterministic=true"
    runs = [cli.process("train", tiny(model, *keys, f"capture={on}")) for on in ("auto", "false")]
    assert_close(*(run.weights() for run in runs), rtol=0, atol=0)


@pytest.mark.parametrize("provider", [name for name in PROVIDERS if name != "cpu"])
def test_an_fp16_export_keeps_its_score_on_each_installed_provider(cli, request, provider):
    installed = pytest.importorskip("onnxruntime").get_available_providers()
    on_cpu = request.config.getoption("--accelerator") == "cpu"
    if on_cpu or PROVIDERS[provider].runtime_name not in installed:
        pytest.skip(f"needs --accelerator and {PROVIDERS[provider].package}")
    checkpoint = unpacked("rectangles", cli.folder) / "best.ckpt"
    root = write_coco(cli.folder / "photos", names=('a "cat" <&>', "ёж"))
    keys = [f"checkpoint={checkpoint}", f"data.root={root}", f"onnx_provider={provider}"]
    report = cli.run("export", keys, "fp16=true tracking.enabled=false").read("export.json")
    assert report["verdict"] == "passed" and report["fp16"]["device"].endswith("fp16")
    for name in ("val/bbox/AP", "val/segm/AP"):
        assert report["fp16"][name] >= report["checkpoint"][name] - 0.005 > 0
