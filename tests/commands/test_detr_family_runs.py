"""The commands, on the models that come from transformers."""

import json
import shutil

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from support.batches import composed
from support.cli import FEW_IMAGES, SHORT, Run, words
from support.datasets import write_image
from support.detr_family import keys_of, publish, skip_unless_cached, transformers
from support.half_precision import assert_half_precision_holds
from support.simulation import simulate
from torch.testing import assert_close

from anydet import Predictor
from anydet.cli.main import run_command
from anydet.deploy.export import tracing
from anydet.hardware.backends.cpu import Cpu
from anydet.training.module import TrainingModule


def tiny(cli, family, *overrides):
    """The arguments of a short run from a folder of random weights."""
    if not (folder := cli.folder / family).exists():
        publish(family, folder)
    return words(FEW_IMAGES, SHORT, "data.min_size=96", keys_of(family, folder), *overrides)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["detr", "rf_detr_seg", "d_fine"])
def test_a_run_resumes_exactly_and_opens_without_its_starting_weights(cli, monkeypatch, family):
    keys = tiny(cli, family, "trainer.max_steps=4 checkpoint_every_steps=2 tracking.enabled=false")
    whole, original = cli.run("train", keys), TrainingModule.training_step
    assert "Classes kept (3)" in whole.text

    def crashing(self, *arguments):
        return 1 / 0 if self.global_step == 3 else original(self, *arguments)

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(TrainingModule, "training_step", crashing)
        run_command("train", [*keys, "output_dir=cut"])
    shutil.rmtree(cli.folder / family)
    run_command("train", ["resume=cut"])
    cut = Run(cli.folder / "cut")
    assert_close(cut.weights(), whole.weights(), atol=0, rtol=0)
    scored = cli.evaluate(cut, "tracking.enabled=false")
    assert scored.metrics == pytest.approx(whole.scores())
    assert ("val/segm/AP" in scored.metrics) == ("seg" in family)
    found = cli.predict(cut.path(), write_image(cli.folder / "a.png")).read("predictions.json")
    assert len(found) == 12 and ("segmentation" in found[0]) == ("seg" in family)

    again = "optimizer.lr=0 trainer.max_steps=1", [f"model.weights={cut.path()}"]
    tuned = cli.run("train", keys, *again)
    assert tuned.config["model"]["network"] == whole.config["model"]["network"]
    assert_close(tuned.weights(), whole.weights())


def test_a_models_own_defaults_give_way_to_the_command_line():
    config = composed("model=rfdetr_seg", "trainer.gradient_clip_val=3")
    assert (config["ema_decay"], config["optimizer"]["weight_decay"]) == (0.993, 1e-4)
    assert config["trainer"]["gradient_clip_val"] == 3
    assert composed("model=dfine", name="benchmark")["trainer"]["gradient_clip_val"] == 0.1
    assert composed()["trainer"]["gradient_clip_val"] == 10


def test_an_image_with_more_objects_than_queries_gets_a_finding(cli):
    keys = "data.synthetic.max_objects=30 trainer.max_steps=1 tracking.enabled=false"
    run = cli.run("train", tiny(cli, "rf_detr", keys))
    assert "past_detection_limit" in json.dumps(run.read("audit.json"))


def test_what_cannot_work_is_refused(cli, monkeypatch):
    assert "cannot start from hf://a/b" in cli.refused(
        "train", FEW_IMAGES, "model=maskrcnn model.weights=hf://a/b"
    )
    monkeypatch.setattr(Cpu, "compiles_per_shape", True)
    assert "reads tensors on the host" in cli.refused("train", tiny(cli, "rf_detr"))


@pytest.mark.slow
@pytest.mark.parametrize("family", ["detr", "rf_detr_seg", "d_fine"])
def test_both_exports_pass_their_check_and_predict_as_the_checkpoint(cli, monkeypatch, family):
    size = [] if family == "detr" else ["model.resolution=[96,128]"]
    size.append("+model.config.decoder_layers=2")  # tracing is slow
    run = cli.run("train", tiny(cli, family, size, "tracking.enabled=false"))
    first = cli.export(run)
    monkeypatch.setattr(tracing, "trace", lambda *_: onnx.load(first.model))  # the slow part
    image = np.random.default_rng(0).integers(256, size=(48, 60, 3), dtype=np.uint8)
    expected = Predictor(run.path("best")).predict(image)
    for export in (first, cli.export(run, "format=openvino")):
        assert export.read("export.json")["verdict"] == "passed"
        found = Predictor(export.model).predict(image)
        assert found.scores == pytest.approx(expected.scores, abs=1e-3)
        if "seg" in family:
            assert expected.masks.any() and np.mean(found.masks != expected.masks) < 1e-3
    assert_half_precision_holds(cli.export(run, "fp16=true"), image)


@pytest.mark.slow
def test_two_ranks_give_the_update_of_one(cli):
    keys = "optimizer=sgd optimizer.lr=0.01 schedule.warmup=0 trainer.max_steps=1 ema_decay=null"
    keys = tiny(cli, "rf_detr", keys, "trainer.gradient_clip_val=null tracking.enabled=false")
    two = cli.process("train", keys, "trainer.devices=2 data.batch_size=1")
    one, start = cli.run("train", keys), cli.run("train", keys, "optimizer.lr=0").weights()
    changes = [{k: v - start[k] for k, v in run.weights().items()} for run in (two, one)]
    assert max(float(change.abs().max()) for change in changes[0].values()) > 1e-3
    assert_close(*changes, atol=2e-5, rtol=1e-2)


@pytest.mark.slow
@pytest.mark.skipif(
    not hasattr(torch.utils.backend_registration, "_setup_privateuseone_for_python_backend"),
    reason="this torch cannot register a device from Python",
)
def test_rfdetr_and_dfine_train_and_validate_on_the_simulated_xpu(cli):
    keys = "accelerator=xpu precision=bf16 tracking.enabled=false"
    families = ("rf_detr", "rf_detr_seg", "d_fine")
    commands = {f: ("train", tiny(cli, f, keys, f"output_dir={f}_run"), None) for f in families}
    outcomes, _, text = simulate(commands, cli.folder, cli.tracking_uri)
    for family in families:
        assert outcomes[family] == {"code": 0, "convolutions": ["torch.bfloat16"]}, text
        assert np.isfinite(Run(cli.folder / f"{family}_run").metrics["train/loss"])


@pytest.mark.slow
def test_the_benchmark_times_a_step(cli):
    keys = tiny(cli, "rf_detr_seg", "steps=2 warmup_steps=1")
    keys = [word for word in keys if not word.startswith(("report=", "trainer.max_steps="))]
    assert cli.run("benchmark", keys).metrics["benchmark/images_per_second"] > 0


@pytest.mark.slow
def test_published_detr_finds_what_transformers_pipeline_finds(cli, real_data):
    skip_unless_cached(repository := "facebook/detr-resnet-50")
    keys = f"checkpoint=hf://{repository} data=coco precision=fp32 report=false"
    keys += " data.batch_size=1 trainer.limit_val_batches=1 tracking.enabled=false"
    run = cli.run("evaluate", keys, [f"data.root={real_data / 'coco'}"])
    ours = run.read("predictions.json")
    assert "80 (person, bicycle" in run.text and run.config["checkpoint"] == f"hf://{repository}"
    image = Image.open(real_data / "coco/val2017" / f"{ours[0]['image_id']:012}.jpg").convert("RGB")
    theirs = transformers.pipeline("object-detection", repository)(image, threshold=0.95)
    assert theirs
    corners = np.array([each["bbox"] for each in ours if each["score"] > 0.8])
    corners[:, 2:] += corners[:, :2]
    for each in theirs:  # our canvas has a little padding, and the pipeline rounds down
        assert np.abs(corners - list(each["box"].values())).max(1).min() < 0.02 * max(image.size)
