import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.cli import MODELS, timed
from support.datasets import write_coco

from anydet.batches.loading.batches import ClassificationBatches
from anydet.models.heads.mask_head import MaskHead
from anydet.training.callbacks import stopwatch
from anydet.training.module import TrainingModule
from anydet.workflows.benchmark import command as benchmark
from anydet.workflows.benchmark.batch_search import largest_that_fits


@pytest.mark.parametrize("model", MODELS)
def test_it_reports_each_figure_and_stores_no_model(cli, model):
    run = cli.run("benchmark", timed(model))
    figures = {key.removeprefix("benchmark/"): value for key, value in run.metrics.items()}
    assert (
        0
        < figures["step_seconds_p50"]
        <= figures["step_seconds_p90"]
        <= figures["step_seconds_p99"]
    )
    assert 0 < figures["data_wait"] < 1 and figures["peak_memory_megabytes"] > 100
    assert f"{figures['images_per_second']:,.2f} images per second" in run.text
    assert {path.name for path in run.folder.iterdir()} == {
        "config.yaml",
        "metrics.json",
        "benchmark.log",
        ".hydra",
    }


def test_the_figures_leave_out_the_warm_up_and_the_trace(cli, monkeypatch):
    """On a clock that only loading (1 s a batch) and computing (3 s, or 100 at first) move."""
    clock, load, compute = [0.0], ClassificationBatches.__getitem__, TrainingModule.training_step

    def slow_load(self, plan):
        clock[0] += 1
        return load(self, plan)

    def slow_compute(self, batch, batch_idx):
        clock[0] += 3 if 1 <= self.global_step < 4 else 100
        return compute(self, batch, batch_idx)

    monkeypatch.setattr(stopwatch, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(ClassificationBatches, "__getitem__", slow_load)
    monkeypatch.setattr(TrainingModule, "training_step", slow_compute)
    run = cli.run(
        "benchmark", timed("classifier", "trainer.accumulate_grad_batches=2 profile=true")
    )
    expected = {"images_per_second": 0.5, "step_seconds_p99": 8, "data_wait": 0.25}
    assert {key: run.metrics[f"benchmark/{key}"] for key in expected} == expected
    trace = json.loads((run.folder / "profile" / "trace.json").read_text(encoding="utf-8"))
    assert any(event["name"] == "aten::convolution_backward" for event in trace["traceEvents"])


def test_a_key_of_training_that_means_nothing_here_is_refused(cli):
    assert "resume is not a setting" in cli.refused("benchmark", timed("classifier", "resume=auto"))


@given(st.integers(0, 300), st.integers(1, 64), st.integers(1, 256))
def test_the_search_finds_the_largest_size_in_few_tries(room, first, limit):
    tried = []
    found = largest_that_fits(lambda size: tried.append(size) or size <= room, first, limit)
    assert found == min(room, limit) and max(tried) <= limit and len(set(tried)) == len(tried) < 17


@pytest.mark.parametrize(("drawn", "canvas"), [(True, (128, 224)), (False, (128, 192))])
def test_a_try_takes_the_largest_canvas_with_every_mask_slot_full(cli, monkeypatch, drawn, canvas):
    """Drawn images are 5:4, and stand in for any. The photos are 4:3."""
    seen, forward = set(), MaskHead.forward

    def watch(self, regions, labels):
        table, valid = regions.features, regions.valid
        seen.add((4 * int(table.heights[0]), 4 * int(table.widths[0]), int(valid.sum())))
        return forward(self, regions, labels)

    monkeypatch.setattr(MaskHead, "forward", watch)
    monkeypatch.setattr(benchmark, "limit_to_available", lambda processes: None)
    monkeypatch.setattr(benchmark, "completes", lambda trial: trial() or True)
    monkeypatch.setattr(benchmark, "_measure_on", lambda *arguments: None)
    keys = "largest_batch_up_to=2 augment.scales=[1,2] model.box_head.samples=80 data.max_size=224"
    data = [] if drawn else ["data=custom", f"data.root={write_coco(cli.folder / 'photos')}"]
    cli.run("benchmark", timed("maskrcnn", keys, data))
    assert seen == {(*canvas, 2 * 20)}


@pytest.mark.slow
def test_two_devices(cli):
    run = cli.process("benchmark", timed("retinanet", "trainer.devices=2 steps=1"))
    images = run.metrics["benchmark/images_per_second"] * run.metrics["benchmark/step_seconds_p50"]
    assert images == pytest.approx(4) and run.text.count("Speed") == 1


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="limits memory as Linux does")
def test_a_batch_that_really_runs_out_of_memory_does_not_fit(cli):
    limited = "bash", "-c", 'ulimit -d 2500000; exec "$@"', "-", sys.executable
    keys = "data.min_size=4096 data.batch_size=1 largest_batch_up_to=1"
    process, _ = cli.start("benchmark", timed("retinanet", keys), prefix=limited)
    text = process.communicate(timeout=600)[0]
    assert "A batch of 1 does not fit" in text and "Not even one" in text, text
    run = cli.run("benchmark", timed("classifier", "largest_batch_up_to=3"))
    assert "A batch of 3 fits" in run.text and run.metrics["benchmark/batch_size"] == 3
