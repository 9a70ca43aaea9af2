import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support.cli import MODELS, Run
from support.datasets import write_class_folders, write_coco
from support.host_traffic import host_traffic
from torch.testing import assert_close

from anydet.cli.main import run_command
from anydet.models.maskrcnn import MaskRcnn
from anydet.training.module import TrainingModule


@pytest.mark.parametrize("model", MODELS)
def test_a_run_leaves_its_files_and_evaluate_repeats_its_scores(cli, model):
    run = cli.train(model, "trainer.max_steps=3 trainer.log_every_n_steps=1")
    monitored = {"maskrcnn": "segm/AP", "retinanet": "bbox/AP", "classifier": "top1"}[model]
    assert 0 <= run.metrics[f"val/{monitored}"] <= 1 and run.metrics["train/images_per_second"] > 0
    assert run.read("audit.json")["classes"] == ["circle", "square", "triangle"]
    assert run.read("audit.json")["val"]["images"] == 5
    assert [run.checkpoint(name)["format_version"] for name in ("last", "best")] == [1, 1]
    assert run.checkpoint()["global_step"] == 3
    for text in ("Device", "fp32", "12 train, 5 val", "img/s", str(run.folder), "mlflow ui"):
        assert text in run.text

    tracked = cli.tracked(run)
    assert tracked.info.status == "FINISHED"
    assert tracked.data.params["model.backbone.name"] == "test_resnet"
    assert tracked.data.tags["version.torch"] in torch.__version__ and tracked.data.tags["device"]
    assert {k for k, v in run.metrics.items() if v is not None} <= set(tracked.data.metrics)
    assert [step for step, _ in cli.history(run, "train/loss_class")] == [1, 2, 3]
    artifacts = {item.path for item in cli.client.list_artifacts(tracked.info.run_id)}
    assert {"config.yaml", "metrics.json", "audit.json"} <= artifacts

    assert cli.evaluate(run).metrics == run.scores()
    test = cli.evaluate(run, "split=test")
    assert f"test/{monitored}" in test.metrics
    assert not {item["image_id"] % 3 for item in test.read("predictions.json")} - {0}


@pytest.mark.slow
def test_a_real_process_prints_plain_lines_and_no_warnings(cli, monkeypatch):
    """With the default store, and the hub out of reach."""
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    monkeypatch.setenv("HF_HOME", str(cli.folder / "empty"))
    run = cli.process("train", "trainer.max_steps=2 data.synthetic.val_images=2 data.min_size=64")
    assert "starts from random weights" in run.text
    assert run.config["model"]["backbone"]["pretrained"] is False
    assert not any(text in run.text for text in ("Warning", "WARNING", "INFO", "\x1b", "\r"))
    *_, viewer, link = run.text.splitlines()
    assert run.text.startswith("Device") and viewer.endswith("work/mlflow.db")
    assert link.endswith("?workflowType=machine_learning")
    assert {path.name for path in cli.folder.iterdir()} <= {"run0", "mlflow.db", "mlruns", "empty"}


def test_predictions_carry_the_users_ids_and_pycocotools_agrees(cli, tmp_path):
    root = write_coco(
        tmp_path / "my (new) données, 2", ("train", "val", "test"), names=("a@b", "a,b")
    )
    before = {path: path.stat().st_mtime_ns for path in root.rglob("*")}
    run = cli.train(
        "maskrcnn", "data=custom trainer.max_steps=60 optimizer.lr=3e-3", [f"data.root={root}"]
    )
    scored = cli.evaluate(run, "split=test")
    predictions = scored.read("predictions.json")
    assert {item["category_id"] for item in predictions} == {3, 7}
    truth = COCO(root / "annotations" / "instances_test.json")
    for item in truth.dataset["annotations"]:
        item["id"] += 1  # pycocotools takes an id of 0 for "unmatched"
    truth.createIndex()
    for kind in ("bbox", "segm"):
        reference = COCOeval(truth, truth.loadRes(predictions), kind)
        reference.evaluate(), reference.accumulate(), reference.summarize()
        assert scored.metrics[f"test/{kind}/AP"] == pytest.approx(reference.stats[0], abs=1e-9)
        assert reference.stats[1] > 0.1
    assert len([name for name in cli.tracked(run).data.metrics if "val/bbox/class" in name]) == 2
    files = [f"predictions={scored.folder / 'predictions.json'}", f"data.root={root}"]
    assert (
        cli.run("evaluate", "data=custom split=test max_detections=10 report=false", files).metrics
        == scored.metrics
    )
    assert before == {path: path.stat().st_mtime_ns for path in root.rglob("*")}


def test_the_saved_config_repeats_a_run_whatever_the_workers(cli):
    first, again = cli.train("maskrcnn", "seed=4"), Run(cli.folder / "again")
    flags = ["--config-path", "run0", "--config-name", "config"]
    run_command("train", [*flags, "output_dir=again", "data.num_workers=2"])
    assert_close(again.weights(), first.weights(), atol=0, rtol=0)
    assert cli.train("maskrcnn", "seed=0").metrics["train/loss"] != first.metrics["train/loss"]


@pytest.mark.parametrize("model", ["maskrcnn", "retinanet"])
def test_fixed_shapes_keep_the_host_out_of_the_whole_step(cli, monkeypatch, model):
    keys = "ema_decay=0.9 trainer.gradient_clip_val=1"
    expected, step, seen = cli.train(model, keys), TrainingModule.optimizer_step, []

    def counted(self, *args, **kwargs):  # Lightning runs the forward and backward passes in here
        with host_traffic() as counts:
            step(self, *args, **kwargs)
        seen.append(counts)

    monkeypatch.setattr(TrainingModule, "optimizer_step", counted)
    actual = cli.train(model, keys, "fixed_shapes=true")
    assert seen == [{}, {}]
    assert actual.metrics["train/loss"] == pytest.approx(expected.metrics["train/loss"], rel=1e-4)
    assert cli.evaluate(expected, "fixed_shapes=true").metrics == pytest.approx(expected.scores())


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_is_real_and_close_to_float32(cli, precision):
    keys = "trainer.max_steps=3 optimizer=sgd"
    full, half = (cli.train("maskrcnn", keys, f"precision={name}") for name in ("fp32", precision))
    first = [cli.history(run, "train/loss_rpn_objectness")[0][1] for run in (full, half)]
    assert first[0] != first[1] and first[1] == pytest.approx(first[0], rel=0.02)
    assert half.config["precision"] == precision


def test_accumulation_equals_a_larger_batch(cli):
    keys = "optimizer=sgd optimizer.lr=0.1 augment.trivial_augment=false model.backbone.norm=group"
    keys += " augment.hflip=0 augment.erasing=0 data.synthetic.train_images=4"
    large = cli.train("classifier", keys, "data.batch_size=4")
    accumulated = cli.train("classifier", keys, "trainer.accumulate_grad_batches=2")
    assert_close(accumulated.weights(), large.weights(), atol=1e-5, rtol=1e-4)


def test_clipping_bounds_a_step(cli):
    keys = "optimizer=sgd optimizer.weight_decay=0 trainer.max_steps=1 model.backbone.norm=group"
    start = cli.train("classifier", keys, "optimizer.lr=0").weights()
    end = cli.train("classifier", keys, "optimizer.lr=1 trainer.gradient_clip_val=0.01").weights()
    change = torch.cat([(end[key] - start[key]).flatten() for key in start])
    assert float(change.norm()) == pytest.approx(0.01, rel=1e-2)


def test_lightnings_time_limit_still_leaves_checkpoints(cli):
    run = cli.train("classifier", "trainer.max_steps=100000 trainer.max_time='00:00:00:01'")
    assert run.checkpoint("best")["global_step"] == run.metrics["train/steps"] < 100000


def test_a_run_inside_its_dataset_does_not_become_a_class(cli):
    write_class_folders(cli.folder, {"a": 3, "b": 3})
    runs = [cli.train("classifier", "data=custom data.root=.") for _ in range(2)]
    assert runs[1].read("audit.json")["classes"] == ["a", "b"]


def test_evaluating_at_another_size_moves_the_long_side_too(cli):
    data = cli.evaluate(cli.train("retinanet"), "data.min_size=128 seed=3").config["data"]
    assert (data["min_size"], data["max_size"]) == (128, 214)


def test_a_users_own_config_folder_is_found(cli):
    (cli.folder / "conf" / "experiment").mkdir(parents=True)
    text = "# @package _global_\nseed: 77\n"
    (cli.folder / "conf" / "experiment" / "mine.yaml").write_text(text, encoding="utf-8")
    assert cli.train("classifier", "experiment=mine").config["seed"] == 77


def test_a_crash_marks_the_run_as_failed(cli, monkeypatch):
    monkeypatch.setattr(MaskRcnn, "predict", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        cli.train("maskrcnn")
    run = Run(cli.folder / "run0")
    assert cli.tracked(run).info.status == "FAILED"
    assert run.checkpoint()["global_step"] == 2
