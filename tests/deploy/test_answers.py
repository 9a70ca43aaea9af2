"""Counts, videos, pre-labels, compare and review, on one small trained model."""

import csv
import shutil

import av
import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as mask_codec
from support.cli import Cli
from support.datasets import bitmap, load, write_class_folders, write_coco, write_image

import anydet
from anydet_runtime.errors import UserError
from anydet_runtime.inputs.frames import Frame
from anydet_runtime.outputs.counts import Counts
from anydet_runtime.outputs.predicted import Predicted

BOXES = [(6, 8, 18, 20), (36, 14, 20, 22)]


def table(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def photos(trained):
    return f"{trained.config['data']['root']}/val"


def test_counts_use_the_stored_thresholds_and_predictions_keep_their_default(
    cli, trained, model_file, photos
):
    thresholds = anydet.Predictor(model_file).thresholds
    assert tuple(thresholds.values()) == tuple(trained.checkpoint("best")["thresholds"])
    shutil.copytree(photos, "new")
    write_image(cli.folder / "new/=empty.png")
    plain, auto = (cli.predict(model_file, "new", keys) for keys in ("", "score_threshold=auto"))
    reached = [
        x for x in plain.read("predictions.json") if x["score"] >= thresholds[x["category_name"]]
    ]
    kept = auto.read("predictions.json")
    assert all(each in reached for each in kept)
    assert len(kept) == 12 < len(reached)  # this model reports each object under both classes
    counts, objects = table(plain.folder / "counts.csv"), table(plain.folder / "objects.csv")
    assert len(counts) == 7 and (counts[-1]["file_name"], counts[-1]["total"]) == (
        "'=empty.png",
        "0",
    )
    assert sum(int(row["total"]) for row in counts) == len(objects) == len(kept)
    assert "the best F1 in validation" in plain.text
    assert f"counted {len(kept)} of 12 objects in 6 validation images" in plain.text
    assert int(objects[0]["mask_area"]) == mask_codec.area(kept[0]["segmentation"])
    found = anydet.Predictor(model_file, score_threshold="auto").predict("new/1_0.png")
    assert len(found) == len(found.masks) == int(counts[0]["total"])


def test_a_class_cannot_take_a_column_of_the_counts(tmp_path):
    tables = Counts(tmp_path, {"total": 0.5, "=1+1": 0.5})
    tables.add(Predicted("a.png", Frame(None), [], [{"category_name": "total", "score": 1.0}] * 2))
    (row,) = table(tmp_path / "counts.csv")
    assert (row["total"], row["class total"], row["'=1+1"]) == ("2", "2", "0")


def write_video(path, images, rotation=0):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 10, options={"crf": "5"})
        stream.width, stream.height = images[0].size
        if rotation:
            stream.set_display_rotation(rotation)
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())


def test_videos_and_animations_give_rows_with_times_and_a_video(cli, trained):
    frames = [Image.open(write_image(cli.folder / f"{n}.png", boxes=BOXES[:n])) for n in (2, 0, 2)]
    (source := cli.folder / "clips").mkdir()
    write_video(source / "a.mp4", frames)
    write_video(source / "phone.mov", [frame.rotate(-90, expand=True) for frame in frames], 90)
    for name in ("b.gif", "c.webp"):
        frames[0].save(
            source / name,
            save_all=True,
            append_images=frames[1:],
            duration=[100, 100, 300],
            lossless=True,
        )
    (source / "cut.mp4").write_bytes((source / "a.mp4").read_bytes()[:200])
    (source / "list.mp4").write_text("ffconcat version 1.0\nfile a.mp4\n")
    run = cli.predict(trained.path("best"), source)
    rows = table(run.folder / "counts.csv")
    for name in ("a.mp4", "phone.mov", "b.gif", "c.webp"):
        own = [
            (row["frame"], row["time"], row["total"] != "0")
            for row in rows
            if row["file_name"] == name
        ]
        assert own == [("0", "0.0", True), ("1", "0.1", False), ("2", "0.2", True)], name
        (video,) = (run.folder / "pictures").glob(f"{name}*")
        with av.open(str(video)) as container:
            written = [(round(f.time, 3), f.width > f.height) for f in container.decode(video=0)]
        assert written == [(0, True), (0.1, True), (0.2, True)]
    assert set(run.read("unreadable.json")) == {"cut.mp4", "list.mp4"}


@pytest.fixture(scope="module")
def box_model(tmp_path_factory, tracking_uri):
    cli = Cli(tmp_path_factory.mktemp("boxes"), tracking_uri)
    return cli.train("retinanet", "tracking.enabled=false model.max_detections=3")


@pytest.mark.parametrize("tool", ["coco", "yolo", "labelme", "cvat", "label_studio"])
@pytest.mark.parametrize("masks", [True, False])
def test_prelabels_read_back_with_the_same_objects(cli, trained, box_model, photos, tool, masks):
    shutil.copytree(photos, "new/день 1")
    write_image(cli.folder / "new/день 1/1_0.jpg", boxes=BOXES)
    model, keys = (trained, "score_threshold=auto") if masks else (box_model, "score_threshold=0")
    run = cli.predict(model.path("best"), "new", f"labels_as={tool} pictures=false", keys)
    index = load(run.folder / "labels", ("train",), train_on_prelabels=True).splits["train"]
    results = run.read("predictions.json")
    assert len(index) == 7 and len(index.labels) == len(results) > 7
    for row in range(7):
        name = index.file(row).partition("/images/")[2].replace("1_0_png", "1_0")
        own = [each for each in results if each["file_name"] == name]
        for item, result in zip(index.objects(row), own, strict=True):
            assert index.classes.names[index.labels[item]] == result["category_name"]
            if masks:
                read, found = bitmap(index, item), mask_codec.decode(result["segmentation"]) > 0
                assert (read & found).sum() / (read | found).sum() > 0.9
            else:
                assert index.boxes[item] == pytest.approx(result["bbox"], abs=0.02)
    assert len(table(run.folder / "label_next.csv")) == 7
    with pytest.raises(UserError, match="All 7 train images have pre-labels"):
        load(run.folder / "labels", ("train",))


@pytest.mark.parametrize("tool", ["labelme", "label_studio"])
def test_a_classifier_counts_prelabels_and_reviews(cli, tool):
    root = write_class_folders(cli.folder / "signs", {"fist": 6, "palm": 6})
    model = cli.train("classifier", "data=custom trainer.max_steps=30", [f"data.root={root}"])
    run = cli.predict(model.path(), root, f"labels_as={tool}")
    dataset = load(run.folder / "labels", ("train",), "classes", train_on_prelabels=True)
    index = dataset.splits["train"]
    said = sorted(row["class"] for row in table(run.folder / "objects.csv"))
    assert sorted(index.classes.names[label] for label in index.labels) == said
    assert "labels_as=labelme" in cli.refused(
        "predict", [f"checkpoint={model.path()}", f"source={root}"], "labels_as=yolo"
    )


def test_the_closing_table_and_the_report_are_of_the_best_checkpoint(cli, trained):
    """A learning rate that keeps rising spoils trained weights."""
    data = [f"data.root={trained.config['data']['root']}", f"model.weights={trained.path('best')}"]
    keys = (
        "data=custom report=true trainer.max_steps=6 trainer.val_check_interval=1 optimizer.lr=0.1"
    )
    run = cli.train("maskrcnn", keys, "schedule.warmup=0.99", data)
    metrics, best = run.metrics, cli.evaluate(run, "report=true", name="best").metrics
    assert (
        metrics["best/step"] < 6
        and f"The best checkpoint, of step {metrics['best/step']}" in run.text
    )
    assert metrics["val/segm/AP_low"] <= metrics["val/segm/AP"] <= metrics["val/segm/AP_high"]
    assert metrics["val/segm/AP"] < metrics["best/segm/AP"]
    for name in ("segm/AP", "segm/AP_low", "bbox/AP_high"):
        assert metrics[f"best/{name}"] == best[f"val/{name}"]
    assert metrics["report/best_f1"] == best["report/best_f1"] and "Its precision is" in run.text
    curves = table(run.folder / "curves.csv")
    assert [row["step"] for row in curves] == list("0123456") and (
        run.folder / "curves.png"
    ).is_file()
    assert float(curves[-1]["val/segm/AP"]) == metrics["val/segm/AP"]

    compared = cli.run("compare", [f"runs=[{run.path()},{run.folder}]"], "precision=fp32")
    outcome = compared.read("comparison.json")
    assert outcome["difference"] == pytest.approx(
        metrics["best/segm/AP"] - metrics["val/segm/AP"], abs=1e-6
    )
    assert (outcome["verdict"], outcome["low"]) == ("undecided", None)
    assert "No verdict: it needs at least 20" in compared.text
    more = write_coco(
        cli.folder / "more", images=40, names=trained.checkpoint()["classes"]["names"]
    )
    compared = cli.run("compare", [f"runs=[{run.path()},{run.folder}]", f"data.root={more}"])
    outcome = compared.read("comparison.json")
    assert 0 < outcome["low"] <= outcome["high"] and "second model is better" in compared.text
    assert (
        table(compared.folder / "changed_images.csv")
        and (compared.folder / "changed_images.jpg").is_file()
    )


def test_compare_refuses_the_images_that_a_side_has_trained_on(cli, trained, photos):
    runs = [f"runs=[{trained.folder},{trained.path()}]"]
    root = write_class_folders(cli.folder / "signs", {"fist": 10, "palm": 10})
    rng = np.random.default_rng(0)
    for file in sorted(root.glob("*/*")):  # so that none is a near-duplicate of another
        Image.fromarray(rng.integers(0, 256, (16, 16, 3), np.uint8)).save(file)
    first, second = (
        cli.train(
            "classifier",
            f"data=custom data.val_fraction=0.5 data.split_seed={n}",
            [f"data.root={root}"],
        )
        for n in (0, 1)
    )
    outcome = cli.run("compare", [f"runs=[{first.folder},{second.folder}]"]).read("comparison.json")
    unseen = set(first.read("split.json")["val"]) & set(second.read("split.json")["val"])
    assert outcome["images"] == len(unseen) and outcome["refused_images"] > 0
    data = trained.config["data"]["root"]
    seen = [
        f"data.val.annotations={data}/annotations/instances_train.json",
        f"data.val.images={data}/train",
    ]
    assert "has trained on each" in cli.refused("compare", runs, seen)
    assert "a classifier" in cli.refused("compare", [f"runs=[{trained.folder},{first.folder}]"])
    scored = cli.evaluate(first, "split=train")
    assert scored.read("audit.json")["train"]["images"] == len(first.read("split.json")["train"])
    assert scored.metrics["train/top1_low"] <= scored.metrics["train/top1"]


def test_review_puts_planted_errors_first(cli, trained):
    def spoil(content):
        del content["annotations"][0]
        content["annotations"].append(content["annotations"][5] | {"id": 99})

    root = write_coco(
        cli.folder / "spoilt", edit=spoil, names=trained.checkpoint()["classes"]["names"]
    )
    run = cli.run(
        "review", [f"checkpoint={trained.path('best')}", f"data.root={root}"], "precision=fp32"
    )
    first = table(run.folder / "suspects.csv")[:3]
    planted = {("train/0_0.png", "missing"), ("train/0_3.png", "duplicated")}
    assert planted <= {(row["file_name"], row["kind"]) for row in first}
    assert all((run.folder / row["picture"]).is_file() for row in first)


@pytest.mark.slow
def test_folds_find_a_wrong_class_that_the_model_has_learnt(cli):
    rng = np.random.default_rng(0)
    for n in range(40):
        folder = cli.folder / "tints" / ("red" if n % 2 or n == 0 else "blue")
        folder.mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(0, 128, (32, 32, 3), np.uint8)
        pixels[..., 0 if n % 2 else 2] += 127
        Image.fromarray(pixels).save(folder / f"{n}.png")
    keys = "data=custom data.val_fraction=0.05 data.batch_size=8"
    keys += " augment.trivial_augment=false optimizer.lr=0.003"
    model = cli.train("classifier", keys, "data.root=tints")
    run = cli.run("review", [f"checkpoint={model.path()}"], "folds=3 fold_steps=20 precision=fp32")
    first = table(run.folder / "suspects.csv")[0]
    assert (first["file_name"], first["suggested_class"]) == ("red/0.png", "blue")
