"""Published weights are a checkpoint like any other. A small network stands in for the Hub's."""

import shutil

import numpy as np
import pytest
from PIL import Image
from support.cli import FEW_IMAGES, SHORT
from support.datasets import write_coco, write_image
from support.detr_family import NAMES, processor_of, publish

from anydet import Predictor
from anydet.weights.places import is_published
from anydet.weights.published import published


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Put a family's network into the Hub's cache as hf://owner/name, under the tag v1."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    repository = tmp_path / "hub" / "models--owner--name"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs" / "v1").write_text("1" * 40, encoding="utf-8")
    return lambda family: publish(family, repository / "snapshots" / ("1" * 40))


def test_a_predictor_finds_what_transformers_finds(hub):
    network, processor = hub("d_fine"), processor_of("d_fine")
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(96, 96, 3), dtype="u1"))
    predictor = Predictor("hf://owner/name@v1")
    assert predictor.class_names == tuple(NAMES) and set(predictor.thresholds.values()) == {0.5}
    output = network(**processor(image, return_tensors="pt"))
    (theirs,) = processor.post_process_object_detection(output, 0, [(96, 96)])
    ours = predictor.predict(image)
    np.testing.assert_allclose(ours.scores[:5], theirs["scores"][:5].detach(), atol=1e-4)
    np.testing.assert_allclose(ours.boxes[:5], theirs["boxes"][:5].detach(), atol=0.05)


def test_a_folder_is_converted_again_when_its_weights_change(tmp_path):
    publish("detr", tmp_path / "model")
    assert Predictor(tmp_path / "model").class_names == tuple(NAMES)
    shutil.rmtree(tmp_path / "model")
    publish("detr", tmp_path / "model", ["nut", "bolt"])
    assert Predictor(tmp_path / "model").thresholds == {"nut": 0.8, "bolt": 0.8}


def test_a_folder_may_be_under_home_and_no_weights_are_not_the_working_one(tmp_path, monkeypatch):
    publish("detr", tmp_path / "model")
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.chdir(tmp_path / "model")
    assert published("~/model").model == "detr"
    assert is_published(".") and not is_published("")


@pytest.mark.slow
def test_each_command_takes_an_address(cli, hub):
    hub("detr")
    address, root = "hf://owner/name@v1", write_coco(cli.folder / "data", names=NAMES[:2])
    data = [f"data.root={root}"]
    found = cli.predict(address, write_image(cli.folder / "a.png"), "labels_as=yolo")
    assert found.config["checkpoint"] == address and (found.folder / "labels").is_dir()
    scored = cli.run("evaluate", [f"checkpoint={address}"], data, "data=custom report=false")
    assert "val/bbox/AP" in scored.metrics
    tuned = cli.run("train", FEW_IMAGES, SHORT, [f"model.weights={address}"])
    assert tuned.config["model"]["architecture"] == "detr"
    assert address in cli.run("compare", [f"runs=[{address},{tuned.folder}]"], data).text
    assert cli.run("review", [f"checkpoint={address}"], data).metrics
    exported = cli.run("export", [f"checkpoint={address}"], "score_threshold=0")
    assert Predictor(exported.model).class_names == tuple(NAMES)
