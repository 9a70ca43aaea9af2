"""A dataset that changes between runs, or during one."""

import json
import shutil

import pytest
import torch
from support.cli import tiny
from support.datasets import load, write_json, write_voc_file
from support.photos import (
    names_in,
    photo,
    save_photo,
    write_photo_boxes,
    write_photo_classes,
)

from anydet.datasets.splits.splitting import held_out_without_record
from anydet.training.module import TrainingModule

UNTRACKED = "tracking.enabled=false"
# What a model without a record has held out of the class folders of the first 30 photos.
UNRECORDED = ["p13.png", "p20.png", "p21.png", "p23.png", "p27.png", "p7.png"]


def on(root):
    return ["data=custom", f"data.root={root}", UNTRACKED]


def sides(run):
    split = run.read("split.json")
    return set(split.get("train", ())), set(split["val"])


@pytest.mark.slow
def test_later_commands_honour_a_runs_split(cli, tmp_path):
    root = write_photo_classes(tmp_path / "data", range(100))
    first = cli.train("classifier", on(root), "data.split_seed=3")
    trained, held = sides(first)
    write_photo_classes(root, range(100, 120))
    weights = [f"model.weights={first.path('best')}"]
    later = [
        cli.train("classifier", on(root), "data.split_seed=3"),
        second := cli.train("classifier", on(root), weights),
        cli.evaluate(first, UNTRACKED, "data.split_seed=8", name="best"),
        cli.run("inspect", on(root)[:2], weights, "model=classifier samples=0"),
    ]
    resumed = cli.run("train", [f"output_dir={first.folder}", "resume=auto"], "trainer.max_steps=3")
    for run in (*later, resumed):
        assert held <= sides(run)[1] and not trained & sides(run)[1] and "WARNING" not in run.text
    assert "The validation data has changed" in resumed.text

    # The second run has not met this photo, but the weights that it started from have.
    seen = min(trained)
    (root / seen).rename(tmp_path / "seen.png")
    third = cli.train("classifier", on(root), [f"model.weights={second.path()}"])
    other = write_photo_classes(tmp_path / "other/val", range(200, 206))
    (tmp_path / "seen.png").rename(other / "a/renamed.png")
    scored = cli.evaluate(third, UNTRACKED, [f"data.root={other.parent}"])
    (finding,) = (f for f in scored.read("audit.json")["findings"] if f["kind"] == "leaked_image")
    assert finding["examples"] == [str(other / "a/renamed.png")]
    assert "left out of the scores" in scored.text.partition("top1")[2]
    assert len(scored.read("predictions.json")) == 6


@pytest.mark.slow
def test_a_checkpoint_without_a_record_keeps_its_split(cli, tmp_path):
    root = write_photo_classes(tmp_path / "data", range(30))
    whole = load(root, ("train",), "classes").splits["train"]
    held = held_out_without_record(whole, 0.2, 0)
    then = whole.select_images(held.nonzero()[0])
    assert sorted(names_in(then)) == UNRECORDED
    run = cli.train("classifier", on(root))
    for name in ("best", "last"):
        content = run.checkpoint(name)
        del content["split"]
        if name == "last":
            train = whole.select_images((~held).nonzero()[0])
            content["training"]["fingerprint"] = train.fingerprint()
        torch.save(content, run.path(name))
    weights = [f"model.weights={run.path('best')}"]
    for later in (
        cli.evaluate(run, UNTRACKED, name="best"),
        cli.train("classifier", on(root), weights),
    ):
        assert {path[2:] for path in sides(later)[1]} == names_in(then)
        assert "WARNING" not in later.text
    write_photo_classes(root, range(30, 36))
    assert "WARNING: the model may have trained" in cli.evaluate(run, UNTRACKED).text


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["onnx", "openvino"])
def test_an_export_is_scored_on_its_runs_split(cli, tmp_path, kind):
    root = write_photo_classes(tmp_path / "data", range(40))
    run = cli.train("classifier", on(root))
    model = cli.export(run, f"format={kind}").model
    write_photo_classes(root, range(40, 50))
    scored = cli.run("evaluate", [f"checkpoint={model}"], UNTRACKED, "data.split_seed=4")
    trained, held = sides(run)
    assert held <= sides(scored)[1] and not trained & sides(scored)[1]
    assert "WARNING" not in scored.text


def test_a_class_keeps_its_id_when_another_is_added(cli, tmp_path):
    def label(numbers, name):
        for n in numbers:
            save_photo(root / f"{n}.png", n)
            write_voc_file(root / f"{n}.xml", [(name, 4, 4, 40, 40, 0)])

    root = tmp_path / "data"
    label(range(5), "cat")
    label(range(5, 10), "dog")
    first = cli.train("retinanet", on(root))
    label(range(10, 15), "ant")
    second = cli.train("retinanet", on(root), [f"model.weights={first.path()}"])
    assert second.checkpoint()["classes"] == {"names": ("ant", "cat", "dog"), "ids": (3, 1, 2)}
    scored = cli.evaluate(second, UNTRACKED)
    results = [f"predictions={scored.folder / 'predictions.json'}", "max_detections=10"]
    assert cli.run("evaluate", results, on(root), "report=false").scores() == scored.scores()
    truth = [
        {"image_id": name[:-4], "category_id": int(name[:-4]) // 5 + 1, "score": 1}
        | {"bbox": [4, 4, 36, 36]}
        for name in sides(scored)[1]
    ]
    write_json(scored.folder / "predictions.json", truth)
    perfect = cli.run("evaluate", results, on(root), "report=false")
    assert perfect.metrics["val/bbox/AP"] == pytest.approx(1)


def test_results_are_scored_only_for_the_images_that_are_held_out(cli, tmp_path):
    write_photo_boxes(tmp_path / "data/labels.json", {n: "ab"[n % 2] for n in range(20)})

    def arguments(index):
        found = [
            {"image_id": index.image_id(row), "category_id": 2, "score": 1, "bbox": [4, 4, 20, 20]}
            for row in range(len(index))
        ]
        write_json(cli.folder / "found.json", found)
        keys = "predictions=found.json data.class_map={b:a} report=false"
        return "evaluate", keys, on(tmp_path / "data")

    whole = load(tmp_path / "data", ("train",)).splits["train"]
    others = whole.select_images(held_out_without_record(whole, 0.2, 0).nonzero()[0])
    assert "found.json" in cli.refused(*arguments(others))
    scored = cli.run(*arguments(load(tmp_path / "data").splits["val"]))
    assert scored.metrics["val/bbox/AP"] == pytest.approx(1)


@pytest.mark.slow
def test_a_class_map_applies_to_an_older_model(cli, tmp_path):
    root = write_photo_classes(tmp_path / "data", range(15), ("Cat", "cat", "dog"))
    run = cli.train("classifier", on(root))
    plain = cli.evaluate(run, UNTRACKED).read("predictions.json")
    merged = cli.evaluate(run, UNTRACKED, ["data.class_map={Cat:cat, dog:chien (été)}"])
    for before, after in zip(plain, merged.read("predictions.json"), strict=True):
        old, new = ({each["name"]: each["score"] for each in x["top"]} for x in (before, after))
        assert new == pytest.approx({"cat": old["Cat"] + old["cat"], "chien (été)": old["dog"]})
    keys = f"model.weights={run.path()}", "data.class_map={Cat:cat,dog:hound}"
    assert "Classes kept (2): cat, hound" in cli.train("classifier", on(root), keys).text
    (root / "dog").rename(root / "hound")
    renamed = cli.evaluate(run, UNTRACKED, "data.class_map={hound:dog}")
    assert [x["top"] for x in renamed.read("predictions.json")] == [x["top"] for x in plain]


@pytest.mark.slow
def test_lists_maps_and_patterns_are_stored_and_inherited(cli, tmp_path):
    root = tmp_path / "data"
    write_photo_boxes(root / "week 1.json", dict.fromkeys(range(10, 30, 2), "0"))
    write_photo_boxes(root / "week 2.json", dict.fromkeys(range(30, 60, 3), "no"))
    (cli.folder / "conf/experiment").mkdir(parents=True)
    own = "# @package _global_\ndata: {class_map: {other: name}}"
    (cli.folder / "conf/experiment/own.yaml").write_text(own, encoding="utf-8")
    keys = [
        "experiment=own",
        "data.train.annotations=[week 1.json,week 2.json]",
        "data.class_map={0:1.5,no:yes}",
        r"data.group_by=^p(\d{1,1})\d\.png$",
    ]
    run = cli.train("retinanet", on(root), keys)
    assert run.config["data"]["class_map"] == {"0": "1.5", "no": "yes"}
    trained, held = ({path[-6] for path in side} for side in sides(run))
    assert held and not trained & held
    assert cli.evaluate(run, UNTRACKED).scores() == run.scores()
    cli.run("train", [f"output_dir={run.folder}", "resume=auto"], "trainer.max_steps=3")
    assert run.checkpoint()["classes"]["names"] == ("1.5", "yes")


@pytest.mark.parametrize("change", [pytest.param("lost", marks=pytest.mark.slow), "replaced"])
def test_an_image_that_changes_during_a_run_stops_it_saved(cli, tmp_path, monkeypatch, change):
    root, start = write_photo_classes(tmp_path / "data", range(15)), TrainingModule.training_step
    whole = cli.train("classifier", on(root), "trainer.max_steps=6")
    shutil.copytree(root, tmp_path / "kept")

    def spoil(self, batch, batch_idx):
        for path in list(root.rglob("*.png")) if self.global_step == 2 else ():
            path.unlink() if change == "lost" else photo(0, size=(48, 64)).save(path)
        return start(self, batch, batch_idx)

    with monkeypatch.context() as patch:
        patch.setattr(TrainingModule, "training_step", spoil)
        keys = tiny("classifier", on(root), "trainer.max_steps=6 output_dir=out")
        error = cli.refused("train", keys)
    assert ("not found" if change == "lost" else "replaced by an image of 48 x 64") in error
    assert "saved at step 3" in error and f"resume={cli.folder / 'out'}" in error
    shutil.copytree(tmp_path / "kept", root, dirs_exist_ok=True)
    resumed = cli.run("train", "output_dir=out resume=auto")
    assert all(torch.equal(x, whole.weights()[name]) for name, x in resumed.weights().items())


@pytest.mark.slow
def test_a_limited_validation_samples_every_class_and_says_so(cli, tmp_path):
    write_photo_classes(tmp_path / "data/train", range(6))
    write_photo_classes(tmp_path / "data/val", range(6, 36))
    run = cli.train("classifier", on(tmp_path / "data"), "trainer.limit_val_batches=3")
    scored = cli.evaluate(run, UNTRACKED, "trainer.limit_val_batches=3")
    assert all("val (partial: 6 of 30 images)" in each.text for each in (run, scored))
    assert {each["image_id"][0] for each in scored.read("predictions.json")} == set("abc")
    assert "partial:" not in cli.evaluate(run, UNTRACKED).text


@pytest.mark.slow
def test_inspect_and_train_agree(cli, tmp_path):
    write_photo_boxes(tmp_path / "boxes/labels.json", dict.fromkeys(range(4), "a"))
    write_photo_boxes(tmp_path / "single/labels.json", {1: "a"})
    write_photo_classes(tmp_path / "kinds", range(6))
    for model, folder, keys in (
        ("maskrcnn", "boxes", []),
        ("retinanet", "single", []),
        ("classifier", "kinds", ["data.classes=[a]"]),
    ):
        place = [*on(tmp_path / folder)[:2], *keys]
        refusal = cli.refused("train", tiny(model, place))
        assert cli.refused("inspect", place, f"model={model} samples=0") == refusal
    unchosen = cli.run("inspect", on(tmp_path / "boxes")[:2], "samples=0")
    assert "train refuses these keys" in unchosen.text and "model=retinanet" in unchosen.text


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("data.max_size=48", "data.max_size=48 is below data.min_size=64"),
        ("data.batch_size=1e9", "less than or equal to 65536"),
        ("data.canvas=[32000,32000]", "data.canvas=[32000, 32000] is past the limit"),
        ("data.canvas=[8192,8192] data.batch_size=60000", "Lower data.batch_size"),
    ],
)
def test_absurd_sizes_are_refused_at_once(cli, keys, cause):
    assert cause in cli.refused("train", tiny("retinanet", keys))


@pytest.mark.slow
def test_a_stored_run_with_max_size_below_min_size_still_opens(cli):
    run = cli.train("retinanet", UNTRACKED)
    content = run.checkpoint()
    content["data"]["max_size"] = 48
    torch.save(content, run.path())
    config = run.config
    config["data"]["max_size"] = 48
    (run.folder / "config.yaml").write_text(json.dumps(config), encoding="utf-8")
    resumed = cli.run("train", [f"output_dir={run.folder}", "resume=auto"], "trainer.max_steps=3")
    assert all("it alone decides" in x.text for x in (resumed, cli.evaluate(run, UNTRACKED)))
