"""experiment=auto, a time budget, tiles through every command, and hints with numbers."""

import random
import re
import time
from types import SimpleNamespace

import pytest
import torch
from support.cli import SMALL_HEADS, UNTRAINED, Run, tiny
from support.datasets import load, write_class_folders, write_coco, write_image, write_json
from support.kites import write_kites

import anydet
from anydet.cli.main import run_command
from anydet.config.compose import Composer
from anydet.config.schema import TrainJob, parse_recipe_job
from anydet.training.callbacks import budget
from anydet.training.module import TrainingModule
from anydet.workflows.train.auto import rules
from anydet.workflows.train.auto.choices import Choices
from anydet.workflows.train.auto.symmetries import choose_symmetries
from anydet.workflows.train.budget import Speed, speed_of
from anydet.workflows.train.trial import Trial

QUICK = (
    f"experiment=auto {UNTRAINED} accelerator=cpu precision=fp32 report=false trainer.max_steps=2"
)


def without_masks(content):
    for annotation in content["annotations"]:
        del annotation["segmentation"]


def choices_of(keys):
    config, given, _ = Composer("train").composed(keys)
    return Choices(config, given)


def same_weights(first, second):
    return all(map(torch.equal, first.weights().values(), second.weights().values()))


def printed_overrides(run):
    block = run.text.partition("Chosen for this data")[2].partition("\n\n")[0]
    return [word for line in block.splitlines()[1:] if "#" not in line for word in line.split()]


@pytest.mark.slow
def test_the_printed_choices_and_the_stored_config_each_repeat_the_run(cli):
    root = [f"data.root={write_coco(cli.folder / 'boxes', edit=without_masks)}"]
    run = cli.run("train", QUICK, SMALL_HEADS, root)
    assert "model=fasterrcnn_small" in run.text and run.config["data"]["min_size"] == 320
    assert "model.box_head.second_pass=true" in printed_overrides(run)
    assert re.search(r"Model +fasterrcnn_small .*\nSize +320 pixels", run.text)
    by_hand = QUICK.replace("experiment=auto", "data=custom")
    assert same_weights(run, cli.run("train", printed_overrides(run), by_hand, SMALL_HEADS, root))
    run_command(
        "train", ["--config-path", str(run.folder), "--config-name", "config", "output_dir=again"]
    )
    assert same_weights(run, Run(cli.folder / "again"))


def test_given_keys_win_even_at_their_defaults_and_from_a_file(cli):
    root = [f"data.root={write_coco(cli.folder / 'photos')}"]
    (folder := cli.folder / "conf/experiment").mkdir(parents=True)
    (folder / "own.yaml").write_text(
        "# @package _global_\ndefaults: [auto]\ndata: {min_size: 96}\n"
    )
    keys = "experiment=own model=retinanet_small model.channels=16 ema_decay=null"
    keys += " model.anchors.smallest=32"
    config = cli.run("train", QUICK, keys, root).config
    assert (config["data"]["min_size"], config["ema_decay"]) == (96, None)
    assert (config["model"]["architecture"], config["model"]["anchors"]["smallest"]) == (
        "retinanet",
        32,
    )


def test_class_folders_get_a_classifier_that_no_mirror_confuses(cli):
    root = write_class_folders(cli.folder / "signs", {"turn_left": 6, "turn_right": 6})
    config = cli.run("train", QUICK, [f"data.root={root}"]).config
    assert (config["model"]["architecture"], config["augment"]["hflip"]) == ("classifier", 0)
    assert "data.root" in cli.refused("train", "experiment=auto")


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (["schedule.images=600"], True),
        (["schedule.images=7200"], False),
        (["schedule.images=7200", "model.box_head.second_pass=true"], True),
    ],
)
def test_only_a_short_run_gets_a_second_pass(keys, expected):
    keys = ["experiment=auto", *keys]
    choices = choices_of(keys)
    rules.choose_second_pass(choices, choices["schedule.images"])
    assert choices["model.box_head.second_pass"] is expected


@pytest.mark.parametrize(
    ("keys", "images", "expected"),
    [
        ("model=maskrcnn_small", 600, True),
        ("model=maskrcnn_small", 7200, False),
        ("model=fasterrcnn_small", 600, False),
        ("model=maskrcnn_small model.weights=best.ckpt", 600, False),
        ("model=maskrcnn_small optimizer=sgd", 600, False),
        ("model=maskrcnn_small optimizer.kind=lamb", 600, False),
        ("model=maskrcnn_small ipex=true", 600, False),
    ],
)
def test_only_a_new_mask_head_in_a_short_run_gets_muon(keys, images, expected):
    keys = ["experiment=auto", "data.root=photos", *keys.split()]
    choices = choices_of(keys)
    rules.choose_quick_heads(choices, images)
    assert choices.get("optimizer.muon_heads", False) is expected
    assert choices.get("model.mask_head.identity_init", False) is expected


def upright(content):
    """Every kite's nose goes above its tail."""
    for annotation in content["annotations"]:
        points = annotation["keypoints"]
        if points[1] > points[10]:
            annotation["keypoints"] = points[9:] + points[6:9] + points[3:6] + points[:3]


@pytest.mark.parametrize(
    ("edit", "images", "turns"), [(None, 20, 0.5), (upright, 20, 0), (None, 6, 0)]
)
def test_objects_are_turned_only_if_many_keypoints_face_every_way(tmp_path, edit, images, turns):
    write_kites(tmp_path, ("train",), edit, images=images)
    train = load(tmp_path, splits=("train",), task="keypoints").splits["train"]
    choose_symmetries(choices := choices_of(["experiment=auto"]), train)
    assert choices["augment.vflip"] == choices["augment.rot90"] == turns


@pytest.mark.slow
def test_keypoints_get_their_model_even_beside_masks(cli):
    def with_masks(content):
        for each in content["annotations"]:
            each["segmentation"] = [[v for n, v in enumerate(each["keypoints"][:9]) if n % 3 < 2]]

    root = write_kites(cli.folder / "kites", edit=with_masks, images=2)
    run = cli.run("train", QUICK, SMALL_HEADS, "data.min_size=96", [f"data.root={root}"])
    assert run.config["model_name"] == "keypointrcnn_small" and "val/keypoints/AP" in run.metrics
    assert run.config["optimizer"]["muon_heads"]


def test_a_rare_class_is_repeated_and_named(cli):
    root = write_class_folders(cli.folder / "birds", {"sparrow": 40, "wren": 3})
    run = cli.run("train", QUICK, [f"data.root={root}"])
    assert "the class wren is in only" in run.text
    assert run.config["augment"]["repeat_rare"] == pytest.approx(0.47, abs=0.02)


@pytest.mark.parametrize(
    ("counts", "expected"),
    [([18, 2], 0.45), ([16, 2], 0), ([10, 10], 0), ([18] + [1] * 30, 0)],
    ids=["rare", "uncommon", "balanced", "a long tail"],
)
def test_repeats_are_chosen_only_for_a_few_rare_classes(tmp_path, counts, expected):
    write_class_folders(tmp_path / "train", {f"class{n}": count for n, count in enumerate(counts)})
    train = load(tmp_path, splits=("train",), task="classes").splits["train"]
    choices = choices_of(["experiment=auto"])
    rules.choose_repeats(choices, train)
    assert choices["augment.repeat_rare"] == expected


def specks(root):
    """Two images a split, each with 150 objects of 6 pixels."""
    rng, places = random.Random(0), [[15 * x, 15 * y, 6, 6] for x in range(32) for y in range(26)]
    for split in ("train", "val"):
        content = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "speck"}]}
        for number in (1, 2):
            boxes = rng.sample(places, 150)
            write_image(root / split / f"{number}.png", (480, 400), boxes)
            content["images"].append({"id": number, "file_name": f"{number}.png"})
            content["annotations"] += [
                {"image_id": number, "category_id": 1, "bbox": box} for box in boxes
            ]
        write_json(root / "annotations" / f"instances_{split}.json", content)
    return [f"data.root={root}"]


@pytest.mark.slow
def test_small_dense_objects_get_tiles_and_a_later_run_keeps_them(cli):
    root = specks(cli.folder / "specks")
    run = cli.run("train", QUICK, SMALL_HEADS, root)
    assert (run.config["data"]["tile"], run.config["model"]["max_detections"]) == (320, 200)
    keys = QUICK.replace(UNTRAINED, ""), [f"model.weights={run.path()}"]
    later = cli.run("train", *keys, root).config
    assert later["data"] == run.config["data"] and later["model"]["channels"] == 16


def test_findings_give_the_value_in_force_and_the_one_needed_once_for_all_splits(cli):
    root = specks(cli.folder / "specks")
    text = cli.run(
        "inspect",
        root,
        "model=fasterrcnn_small model.rpn.test_proposals=200 data.min_size=128 samples=0",
    ).text
    for expected in (
        "300 in train, 300 in val",
        "data.min_size is 128, and most need data.min_size=544",
        "the limit is 100, and the most crowded image needs model.max_detections=150",
        "the limit is 200, and the most crowded image needs model.rpn.test_proposals=300",
        "too small to trust: 2 images with 300 objects",
    ):
        assert text.count(expected) == 1, text
    assert "experiment=auto" in cli.refused("train", tiny("maskrcnn", "data=custom", root))


@pytest.fixture
def clock(monkeypatch):
    """A clock that only steps move: a second each, then two. Both first estimates are wrong."""
    now, step = [time.time()], TrainingModule.training_step

    def taking_time(self, *arguments):
        now[0] += 1 if self.global_step < 20 else 2
        return step(self, *arguments)

    monkeypatch.setattr(TrainingModule, "training_step", taking_time)
    monkeypatch.setattr(budget, "time", SimpleNamespace(time=lambda: now[0]))
    speed = Speed(0.8, 30.0, 1)
    monkeypatch.setattr("anydet.workflows.train.settling.time_plan", lambda *_: speed)
    return now


def test_a_run_that_slows_down_ends_on_time_annealed_and_repeats_exactly(cli, clock):
    started, keys = (
        clock[0],
        "trainer.max_steps=null budget_minutes=2 data.min_size=32 augment.mosaic=1",
    )
    run = cli.train("retinanet", keys, "data.synthetic.val_images=1 trainer.log_every_n_steps=1")
    assert 108 <= clock[0] - started <= 120
    trainer, rates = run.config["trainer"], [rate for _, rate in cli.history(run, "train/lr")]
    assert (
        trainer["max_steps"] == run.metrics["train/steps"] and len(trainer["earlier_lengths"]) > 1
    )
    assert cli.tracked(run).data.params["trainer.max_steps"] == str(trainer["max_steps"])
    assert rates[-1] < 0.01 * max(rates)
    run_command(
        "train", ["--config-path", str(run.folder), "--config-name", "config", "output_dir=again"]
    )
    assert same_weights(run, Run(cli.folder / "again"))
    run_command("train", ["resume=auto", f"output_dir={run.folder}", "budget_minutes=2"])
    assert run.metrics["train/steps"] == trainer["max_steps"]


@pytest.mark.parametrize("validation", [1, 30, 180, 400])
def test_a_long_validation_leaves_little_of_the_budget_unused(clock, validation):
    steps = budget.Budget(600, clock[0], step=1, validation=validation).steps_left(0)
    assert 570 <= steps + validation < 600


def test_a_budget_leaves_time_to_score_a_labelled_test_split(clock, tmp_path):
    keys = ["data=custom", f"data.root={write_coco(tmp_path, ('train', 'val', 'test'))}"]
    job = parse_recipe_job(TrainJob, Composer("train").compose(keys)[0])
    dataset, left = load(tmp_path, ("train", "val", "test")), []
    for _ in range(2):  # three batches of ten seconds in each split
        speed = speed_of(Trial(1, 0, 10, 0), job, dataset, ranks=1)
        left.append(budget.Budget(600, clock[0], *speed).steps_left(0))
        dataset.splits.pop("test", None)
    assert left[1] - left[0] == 30


def test_a_budget_times_real_steps_and_says_when_it_is_too_short(cli):
    run = cli.train("classifier", "trainer.max_steps=null budget_minutes=0.001")
    assert "too short" in run.text and 5 < run.metrics["train/steps"] <= 10
    before = run.metrics["train/steps"]
    run_command("train", [f"resume={run.folder}", "budget_minutes=0.001"])
    assert run.metrics["train/steps"] > before
    assert "does not set the length" in cli.train("classifier", "budget_minutes=5").text


@pytest.mark.slow
def test_two_ranks_agree_on_a_budget_and_on_the_choices(cli):
    root = [f"data.root={write_coco(cli.folder / 'photos')}"]
    keys = "trainer.max_steps=null budget_minutes=1 trainer.devices=2 data.tile=32"
    run = cli.process("train", QUICK, SMALL_HEADS, keys, root)
    assert run.metrics["train/steps"] == run.config["trainer"]["max_steps"] > 5


def tiled(cli):
    root = write_coco(cli.folder / "photos", names=("box",), ids=(1,))
    keys = "data=custom data.tile=48 data.tile_scale=1.5 model.box_voting=true trainer.max_steps=80"
    keys += " model.soft_nms=true model.box_head.second_pass=true model.box_head.iou_aware=true"
    return cli.train("maskrcnn", keys, "optimizer.lr=0.004", [f"data.root={root}"])


@pytest.mark.slow
def test_a_tiled_model_remembers_its_tiles(cli):
    run = tiled(cli)
    assert run.metrics["val/segm/AP50"] > 0.5
    scored = cli.evaluate(run)
    assert scored.scores() == run.scores()
    found = anydet.Predictor(run.path()).predict(cli.folder / "photos/val/1_0.png").to_coco()
    expected = [each for each in scored.read("predictions.json") if each["image_id"] == 100]
    assert [each["segmentation"] for each in found] == [each["segmentation"] for each in expected]
    assert cli.evaluate(run, "data.tile=0").scores() != run.scores()
    assert "for detectors" in cli.refused("train", tiny("classifier", "data.tile=64"))


@pytest.mark.slow
def test_a_tiled_export_scores_as_its_checkpoint(cli):
    run = tiled(cli)
    for keys in ("format=onnx data.batch_size=2", "format=openvino"):
        export = cli.export(run, keys)
        assert export.read("export.json")["verdict"] == "passed"
        scores = cli.run("evaluate", [f"checkpoint={export.model}"], "report=false").metrics
        assert scores["val/segm/AP"] == pytest.approx(run.metrics["best/segm/AP"], abs=0.005)
