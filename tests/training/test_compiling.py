"""`compile=true`. Tracing is tested on every model, and the code generator on one."""

import shutil
from functools import partial

import pytest
import torch
from support.batches import detection_batch, gradients, narrow_model
from support.cli import FEW_IMAGES, SHORT, tiny
from support.graph_stand_in import Graph, give_cpu_graphs
from support.kernels import use_kernels_on_cpu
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


@pytest.mark.slow
@pytest.mark.parametrize(("name", "parts"), [("maskrcnn", 5), ("retinanet", 1)])
def test_a_gpus_parts_compile_around_the_kernels_and_copy_nothing_from_the_host(
    monkeypatch, name, parts
):
    small = ["model.rpn.train_candidates=12", "model.box_head.samples=4"] * (name == "maskrcnn")
    model, plain, traced = narrow_model(name, *small), narrow_model(name, *small), []
    expected = plain(detection_batch())
    sum(expected.values()).backward()

    def backend(graph, inputs):
        traced.append(graph.code)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    use_kernels_on_cpu(monkeypatch.setattr)
    monkeypatch.setattr("anydet.ops.triton.operators._BINS_AT_ONCE", 512)
    assert len(model.compiled_parts()) == parts
    for part in model.compiled_parts():
        part.compile(backend=backend)
    losses = model(detection_batch())
    sum(losses.values()).backward()
    assert_close((losses, gradients(model)), (expected, gradients(plain)), atol=1e-4, rtol=1e-3)
    assert len(traced) <= parts + 2 and "torch.tensor(" not in "".join(traced)
    assert "torch.ops.anydet." in "".join(traced)


@pytest.mark.slow
def test_a_compiled_step_is_captured_with_accumulation(cli, monkeypatch, without_code_generation):
    give_cpu_graphs(monkeypatch.setattr)
    keys = (
        STEADY,
        "trainer.max_steps=3 trainer.accumulate_grad_batches=2 model.backbone.norm=frozen",
    )
    runs = [cli.train("classifier", *keys, f"compile={on} capture={on}") for on in (True, False)]
    assert_alike(*runs)
    assert (Graph.captures, Graph.replays) == (1, 1 + 4)
    assert counters["aot_autograd"]["ok"] == 2  # new parameters in each step cause no compilation
