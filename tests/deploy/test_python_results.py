"""What predict, inspect, compare and review return, and the examples of docs/python.md."""

import pkgutil
import re
import shutil
from pathlib import Path

import av
import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from support.cli import REPOSITORY, Run, tiny, words
from support.datasets import write_coco, write_image
from support.released import unpacked

import anydet
from anydet.config.overrides import overrides_from
from anydet.deploy.export import tracing

ODD_NAMES = "=007", "NA"


@pytest.fixture
def checkpoint(cli):
    path = unpacked("rectangles", cli.folder) / "best.ckpt"
    content = torch.load(path, weights_only=True)
    content["classes"]["names"] = ODD_NAMES
    torch.save(content, path)
    return path


def write_road(path):
    """One rectangle moves down, across the middle."""
    with av.open(path, "w") as video:
        stream = video.add_stream("libx264", 10, {"crf": "5"}, width=64, height=48)
        for top in range(2, 26, 2):
            image = Image.open(write_image(path.with_suffix(".png"), boxes=[(6, top, 18, 20)]))
            video.mux(stream.encode(av.VideoFrame.from_image(image)))
        video.mux(stream.encode())
    return path


def test_no_public_name_is_a_submodules():
    """Importing such a module would replace the function."""
    assert {each.name for each in pkgutil.iter_modules(anydet.__path__)}.isdisjoint(anydet.__all__)


def test_predicts_tables_keep_names_as_they_are(cli, checkpoint):
    photo = write_image(cli.folder / "new/-1.png", boxes=[(6, 8, 18, 20), (36, 14, 20, 22)])
    (cli.folder / "new/broken.jpg").write_bytes(b"no")
    result = anydet.predict({"checkpoint": checkpoint, "source": photo.parent, "pictures": False})
    names = anydet.Predictor(checkpoint).predict(photo).objects().names
    assert result.objects["class"].tolist() == names and len(names) == 2
    (row,) = result.counts.to_dict("records")
    assert (row["file_name"], row["total"]) == ("-1.png", 2)
    assert [row[name] for name in ODD_NAMES] == [names.count(name) for name in ODD_NAMES]
    assert list(result.unreadable) == ["broken.jpg"]
    assert result.tracks is result.crossings is result.crossing_counts is None


@pytest.mark.parametrize("lines", [[[0, 24, 64, 24]], np.array([[0, 24, 64, 24.0]])])
def test_predict_returns_tracks_and_crossings(cli, checkpoint, lines):
    keys = {"checkpoint": checkpoint, "source": write_road(cli.folder / "road.mp4"), "track": True}
    result = anydet.predict(keys | {"lines": lines, "classes": ODD_NAMES, "pictures": False})
    assert result.counts["total"].tolist() == [1] and result.crossing_counts["total"].sum() == 1
    assert result.crossings["track_id"].tolist() == result.tracks["track_id"].tolist()
    assert result.tracks["class"].item() in ODD_NAMES


def test_inspect_returns_the_findings_or_raises_what_stops_a_training(cli):
    def empty_a_box(content):
        content["annotations"][0] |= {"bbox": [5, 5, 0, 0], "segmentation": []}

    root = write_coco(cli.folder / "data", edit=empty_a_box, images=20)
    result = anydet.inspect({"data.root": root, "samples": 0})
    empty = [(each.split, each.count) for each in result.findings if each.kind == "empty_box"]
    assert empty == [("train", 1), ("val", 1)] and result.class_names == ("cat", "dog")
    with pytest.raises(anydet.UserError, match="nowhere"):
        anydet.inspect({"data.root": Path("nowhere")})


def test_compare_and_review_return_their_verdicts(cli, checkpoint):
    def lose_a_label(content):
        del content["annotations"][0]

    root = write_coco(cli.folder / "data", edit=lose_a_label, names=ODD_NAMES, images=24)
    content = torch.load(checkpoint, weights_only=True)
    content["state_dict"]["mask_head.classes.bias"].fill_(-99)
    torch.save(content, blind := cli.folder / "no masks, 'a'.ckpt")
    keys = {"data.root": root, "accelerator": "cpu", "precision": "fp32"}

    outcome = anydet.compare(keys | {"runs": [blind, checkpoint]})
    written = Run(outcome.output_dir).read("comparison.json")
    assert (outcome.verdict, outcome.metric) == ("better", "segm/AP")
    assert outcome.interval == (written["low"], written["high"])
    assert 0 < outcome.interval[0] < outcome.difference < outcome.interval[1]
    assert "change" in outcome.changed_images

    review = anydet.review(keys | {"checkpoint": checkpoint, "split": "val", "max_pictures": 0})
    suspects = review.suspects
    assert len(suspects) == review.metrics["suspects"]
    assert suspects["likely"].sum() == review.metrics["likely"]
    assert "1_0.png" in "".join(suspects[suspects["kind"] == "missing"]["file_name"])
    assert set(suspects["class"].dropna()) <= set(ODD_NAMES)


@pytest.mark.slow
def test_the_examples_of_the_docs_run(cli, trained, exports, monkeypatch, capsys):
    """The training is cut short and starts from weights that find rectangles."""
    shutil.copytree(trained.config["data"]["root"], "photos")
    write_image(cli.folder / "photo.jpg", boxes=[(6, 8, 18, 20)])
    write_road(cli.folder / "road.mp4")
    train, export = anydet.train, anydet.export

    def short_training(keys, **objects):
        keys = overrides_from(keys) if isinstance(keys, dict) else keys
        start = [f"model.weights={trained.path('best')}", "optimizer.lr=0", "data=custom"]
        return train(words(keys, tiny("maskrcnn", start)), **objects)

    monkeypatch.setattr(anydet, "train", short_training)
    sizes = ["data.batch_size=2", "data.canvas=[96,96]"]
    monkeypatch.setattr(anydet, "export", lambda keys: export([*keys, *sizes]))
    monkeypatch.setattr(tracing, "trace", lambda *_: onnx.load(exports["onnx"].model))
    page, names = (REPOSITORY / "docs/python.md").read_text("utf-8"), {}
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(block, names)
    assert len(names["video"].crossings) == len(names["detections"]) == 1
    assert names["outcome"].verdict == "undecided" and Path("drawn.jpg").is_file()
    assert list(Path("logs").rglob("metrics.csv")) and "<Prediction of" in capsys.readouterr().out
