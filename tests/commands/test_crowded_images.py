"""A model's stored limits change no score on images that are more crowded than it has known."""

import json

import pytest
import torch
from support.cli import tiny
from support.datasets import write_coco, write_image
from support.released import unpacked

from anydet.cli.main import run_command

# The stored weights find both rectangles of each image, and tell their two classes apart poorly.
KEYS = "data.class_map={dog:cat} accelerator=cpu precision=fp32"


@pytest.fixture
def models(cli):
    """The stored weights with room for 25 objects, and for one; their data has two an image."""
    whole = unpacked("rectangles", cli.folder) / "best.ckpt"
    content = torch.load(whole, weights_only=True)
    root = write_coco(cli.folder / "data", images=12)
    content["data"]["root"], content["classes"]["names"] = str(root), ("cat", "dog")
    content["split"] = None
    content["model"]["max_detections"] = 100
    content["model"]["rpn"] |= {"test_proposals": 100, "test_candidates": 150}
    torch.save(content, whole)
    content["model"]["max_detections"] = 1
    content["model"]["rpn"]["test_proposals"] = 1
    torch.save(content, narrow := cli.folder / "narrow.ckpt")
    return whole, narrow


def test_compare_review_and_evaluate_find_every_object(cli, models):
    whole, narrow = models
    compared = cli.run("compare", KEYS, [f"runs=[{whole},{narrow}]"])
    scores = compared.read("comparison.json")
    assert scores["first"] > 0.8 and scores["second"] == scores["first"]
    assert "model.max_detections=100" in compared.text
    reviewed = cli.run("review", KEYS, [f"checkpoint={narrow}"], "split=val max_pictures=0")
    assert reviewed.metrics["agreement"] == 1 and reviewed.metrics["likely"] == 0
    keys = KEYS, "report=false tracking.enabled=false", [f"checkpoint={narrow}"]
    assert cli.run("evaluate", *keys).metrics["val/segm/AP"] == pytest.approx(scores["second"])
    assert cli.run("evaluate", *keys, "max_detections=1").metrics["val/segm/AP"] < 0.51


def test_predict_counts_a_crowd_with_a_model_of_few_proposals(cli):
    weights = unpacked("rectangles", cli.folder) / "best.ckpt"
    content = torch.load(weights, weights_only=True)
    content["model"]["max_detections"] = 100  # beside its 20 proposals
    torch.save(content, weights)
    boxes = [(32 * x + 6, 48 * y + 10, 16, 20) for x in range(8) for y in range(4)]
    image = write_image(cli.folder / "crowd.png", (256, 192), boxes)
    run = cli.predict(weights, image, "data.min_size=256 pictures=false")
    assert (run.folder / "counts.csv").read_text("utf-8").splitlines()[1].split(",")[3] == "32"


@pytest.mark.slow
def test_an_export_gets_the_slots_that_its_validation_images_need(cli, models):
    export = cli.run("export", [f"checkpoint={models[1]}"], "tracking.enabled=false")
    report = export.read("export.json")
    assert report["fp32"]["objects"] == report["checkpoint"]["objects"] >= 20  # in 12 images


@pytest.mark.slow
def test_an_export_with_too_few_slots_is_refused(cli, models):
    whole = [f"checkpoint={models[0]}"]
    export = cli.run("export", whole, "max_detections=1 real_images=false tracking.enabled=false")
    for command, key in (
        ("evaluate", "checkpoint={}"),
        ("review", "checkpoint={}"),
        ("compare", "runs=[{0},{0}]"),
    ):
        error = cli.refused(command, [key.format(export.folder)])
        assert "export again with max_detections=100" in error


@pytest.mark.slow
def test_a_resumed_run_makes_room_for_new_images_but_keeps_a_given_limit(cli):
    root = write_coco(cli.folder / "data")
    keys = tiny("maskrcnn", "data=custom tracking.enabled=false", [f"data.root={root}"])
    run = cli.run("train", [key for key in keys if not key.startswith("model.max_")])
    labels = root / "annotations/instances_val.json"
    content = json.loads(labels.read_bytes())
    first = {key: content["annotations"][0][key] for key in ("image_id", "category_id")}
    places = [(x, y) for x in range(0, 52, 4) for y in range(0, 40, 4)]
    content["annotations"] += [first | {"bbox": [x, y, 3, 3]} for x, y in places]
    labels.write_text(json.dumps(content))
    for steps in (3, 4):
        run_command("train", [f"resume={run.folder}", f"trainer.max_steps={steps}"])
        model = run.checkpoint()["model"]
        assert (model["max_detections"], model["rpn"]["test_proposals"]) == (200, 20)
    assert "val/bbox/AR200" in run.metrics
    found = {each["kind"] for each in run.read("audit.json")["findings"]}
    assert "past_proposal_limit" in found and "past_detection_limit" not in found
