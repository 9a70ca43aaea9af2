"""`compile=true`. Tracing is tested on every model, and the code generator on one."""

import shutil
from functools import partial

import pytest
import torch
from support.cli import FEW_IMAGES, SHORT, tiny
from torch._dynamo.utils import counters
from torch.testing import assert_close

STEADY = "optimizer=sgd optimizer.lr=0.001 augment.scales=[1] tracking.enabled=false"


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    counters.clear()
    yield
    torch.compiler.reset()


@pytest.fixture
def without_code_generation(monkeypatch):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))


def assert_alike(compiled, eager):
    assert counters["aot_autograd"]["ok"] > 1  # one is the compiler's check
    assert compiled.metrics["train/loss"] == pytest.approx(eager.metrics["train/loss"], rel=1e-3)
    assert_close(compiled.weights(), eager.weights(), atol=1e-4, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "keys"),
    [
        ("maskrcnn", "model.backbone.norm=frozen ema_decay=0.5"),
        ("maskrcnn", "fixed_shapes=true"),
        ("retinanet", ""),
        ("retinanet", "fixed_shapes=true"),
    ],
)
def test_a_traced_detector_trains_as_an_eager_one(cli, without_code_generation, model, keys):
    assert_alike(*(cli.train(model, STEADY, keys, f"compile={on}") for on in (True, False)))


@pytest.mark.slow
def test_a_traced_transformer_trains_as_an_eager_one(cli, without_code_generation):
    from support.detr_family import keys_of, publish  # which skips without transformers

    publish("d_fine", folder := cli.folder / "published")
    keys = SHORT, FEW_IMAGES, keys_of("d_fine", folder), STEADY
    assert_alike(*(cli.run("train", *keys, f"compile={on}") for on in (True, False)))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
def test_a_compiled_run_trains_as_an_eager_one_and_resumes_without_the_compiler(cli):
    compiled, eager = (cli.train("classifier", STEADY, f"compile={on}") for on in (True, False))
    assert_alike(compiled, eager)
    place = [f"resume={compiled.folder}", f"output_dir={compiled.folder}"]
    cli.run("train", place, "compile=false trainer.max_steps=3")
    assert compiled.metrics["train/steps"] == 3


def test_a_compiler_that_does_not_work_is_refused_before_training(cli, monkeypatch):
    def broken(graph, inputs):
        raise RuntimeError("No working C++ compiler found")

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=broken))
    assert "compile=false" in cli.refused("train", tiny("classifier", "compile=true"))
    assert not list(cli.folder.iterdir())
