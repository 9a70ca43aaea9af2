"""A model brings its settings with it, from a file or from its folder."""

import re
from types import SimpleNamespace

import pytest
import torch
from support.cli import REPOSITORY, Run, tiny
from support.datasets import write_coco
from support.released import unpacked

import anydet
from anydet.cli.main import run_command
from anydet.config.compose import Composer
from anydet.config.overrides import prepare_override
from anydet.config.schema import TrainJob, parse_recipe_job
from anydet.workflows.named_models import with_model_files, with_model_settings
from anydet_runtime.errors import UserError

PLAIN = "accelerator=cpu precision=fp32 report=false trainer.max_steps=1 data.num_workers=0"


@pytest.fixture
def first(tmp_path):
    """A run's folder, whose checkpoint has its own anchors, sizes and class map, and no name."""
    stored = unpacked("rectangles", tmp_path)
    content = torch.load(stored / "best.ckpt", weights_only=True)
    content["model"]["anchors"] |= {"smallest": 8, "ratios": (1.0, 2.0, 4.0)}
    content["data"] |= {"class_map": {"cat": "pet", "dog": "pet"}, "max_size": 200}
    run = Run(tmp_path / "first")
    run.path().parent.mkdir(parents=True)
    torch.save(content, run.path("best"))
    return run


def continued(run, keys="", key="model.weights", **composer):
    overrides = [prepare_override(x, False) for x in (f"{key}={run.folder}", *keys.split())]
    composer = Composer("train", **composer)
    config, given, _ = composer.composed(overrides)
    config = with_model_settings(with_model_files(config), overrides, given, composer)[0]
    return parse_recipe_job(TrainJob, config)


@pytest.mark.parametrize("keys", ["", "model=maskrcnn_small", "model=fasterrcnn_small"])
def test_weights_bring_their_anchors_sizes_and_class_map(first, keys):
    job = continued(first, f"data=custom {keys}")
    assert job.model.weights == str(first.path("best"))
    assert (job.model.anchors.smallest, job.model.anchors.ratios) == (8, (1, 2, 4))
    assert (job.model.backbone.name, job.model.channels) == ("test_resnet", 16)
    assert (job.data.min_size, job.data.max_size) == (64, 200)
    assert job.data.class_map == {"cat": "pet", "dog": "pet"}
    assert job.model_name == (keys.partition("=")[2] or "maskrcnn_small")


def test_given_keys_win_even_at_their_defaults_and_from_a_file(first, tmp_path):
    (folder := tmp_path / "own/experiment").mkdir(parents=True)
    (folder / "own.yaml").write_text("# @package _global_\ndata: {min_size: 800}\n")
    keys = "data=custom experiment=own model.anchors.smallest=32 data.class_map={pet:animal}"
    job = continued(first, keys, config_dir=folder.parent)
    assert (job.model.anchors.smallest, job.model.anchors.ratios) == (32, (1, 2, 4))
    assert (job.data.min_size, job.data.max_size) == (800, 2500)
    assert job.data.class_map == dict.fromkeys(["cat", "dog", "pet"], "animal")
    assert continued(first, "data.class_map=null").data.class_map is None


def test_another_model_keeps_what_sets_it_apart(first):
    model = continued(first, "model=retinanet_small").model
    assert (model.anchors.scales_per_octave, model.box_loss.kind) == (3, "giou")
    assert model.backbone.name == "test_resnet"
    job = continued(first, "model=classifier data=custom", "model.backbone.weights")
    assert (job.model.backbone.name, job.data.image_size) == ("test_resnet", 224)
    assert job.data.class_map is None


def test_a_model_of_the_detr_family_brings_its_way_of_training(tmp_path):
    pytest.importorskip("transformers")
    run = Run(unpacked("d_fine", tmp_path))
    assert continued(run) == continued(run, "model=dfine")


def test_folders_without_a_usable_model_are_named(tmp_path):
    with pytest.raises(UserError, match=r"has no checkpoints/best\.ckpt"):
        with_model_files({"checkpoint": str(tmp_path)})
    (tmp_path / "model.onnx").touch()
    found = with_model_files({"checkpoint": str(tmp_path)})
    assert found["checkpoint"] == str(tmp_path / "model.onnx")
    with pytest.raises(UserError, match="is an export"):
        with_model_files({"model": {"weights": str(tmp_path)}})


@pytest.mark.slow
def test_a_continued_run_keeps_its_classes_and_its_name_and_resumes(cli):
    root = [f"data.root={write_coco(cli.folder / 'photos', names=('cat', 'dog'))}"]
    keys = "data=custom data.class_map={cat:pet,dog:pet} model.anchors.smallest=8"
    run = cli.train("maskrcnn", keys, root)
    start = [f"model.weights={run.folder}"]
    later = cli.run("train", "experiment=auto", PLAIN, root, start)
    assert "  model=maskrcnn_small\n" in later.text
    assert later.config["model"]["box_head"]["iou_aware"]  # a rule for the small models
    assert cli.tracked(later).data.params["model_name"] == "maskrcnn_small"
    stored = later.checkpoint("best")
    assert (stored["model_name"], stored["classes"]["names"]) == ("maskrcnn_small", ("pet",))
    assert (stored["data"]["min_size"], stored["model"]["anchors"]["smallest"]) == (64, 8)

    command = "data=custom data.class_map={pet:animal} resume=auto output_dir=third", PLAIN
    for steps in (1, 2):
        third = cli.run("train", *command, f"trainer.max_steps={steps}", root, start)
    assert third.checkpoint()["classes"]["names"] == ("animal",)
    assert "Classes that start fresh" not in (third.folder / "train.log").read_text("utf-8")

    plain = "accelerator=cpu precision=fp32 report=false"
    own = cli.run("evaluate", plain, [f"checkpoint={run.folder}"])
    as_weights = cli.run("evaluate", plain, "model=maskrcnn_small data=custom", root, start)
    assert own.read("predictions.json") == as_weights.read("predictions.json") != []
    assert cli.predict(run.folder, cli.folder / "photos/val").metrics["predictions"]


def with_a_crowd(content):
    """The first image gets 130 more objects."""
    first = content["annotations"][0]
    content["annotations"] += [
        {"image_id": first["image_id"], "category_id": first["category_id"], "bbox": [x, y, 3, 3]}
        for x in range(0, 52, 4)
        for y in range(0, 40, 4)
    ]


@pytest.mark.slow
def test_limits_rise_to_the_most_crowded_image_unless_they_are_given(cli):
    root = [f"data.root={write_coco(cli.folder / 'crowds', edit=with_a_crowd)}"]
    keys = [x for x in tiny("maskrcnn", "data=custom") if not x.startswith("model.rpn.")]
    keys = [x for x in keys if not x.startswith("model.max_")] + ["model=fasterrcnn_small"]
    run = cli.run("train", keys, root)
    model = run.checkpoint("best")["model"]
    assert (model["max_detections"], model["rpn"]["test_proposals"]) == (200, 600)
    assert "model.max_detections=200" in run.text and "stays low" not in run.text
    run_command("train", [f"resume={run.folder}", "trainer.max_steps=3"])

    held = cli.run("train", keys, root, "model.max_detections=100")
    assert held.checkpoint("best")["model"]["max_detections"] == 100
    assert "val/bbox/AR200" in cli.evaluate(held, root).metrics
    weights = [f"model.weights={held.folder}"], "model=fasterrcnn_small data=custom report=false"
    assert "val/bbox/AR200" in cli.run("evaluate", *weights, root).metrics
    assert "val/bbox/AR100" in cli.run("evaluate", *weights, root, "max_detections=100").metrics


def test_the_manuals_constructor_fetches_only_for_a_new_model():
    manual = (REPOSITORY / "docs/extending.md").read_text(encoding="utf-8")
    assert all(f"| `context.{name}` |" in manual for name in anydet.ModelContext._fields)
    (example,) = re.findall(r"```python\n(    def __init__.*?)```", manual, re.DOTALL)
    asked = []
    names = {"timm": SimpleNamespace(create_model=lambda _, **keys: asked.append(keys))}
    exec(f"import anydet\nclass Own(anydet.Model):\n    forward = predict = None\n{example}", names)
    for download in (True, False):
        names["Own"](anydet.ModelSettings(), anydet.ModelContext(3, download=download))
    assert asked == [{"pretrained": x, "num_classes": 3} for x in (True, False)]
