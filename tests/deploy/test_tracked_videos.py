"""Drawn videos with known objects, through `predict` and the runtime."""

import csv
import json
import sys

import av
import numpy as np
import pytest
from support.datasets import write_image
from support.moving import GREEN, PILLAR, RED, SIZE, ColourEngine, drawn, write_scene

from anydet.console.meter import Meter
from anydet.deploy import checkpoint_engine
from anydet.workflows import predict as workflow
from anydet_runtime import __main__ as runtime
from anydet_runtime.pictures.drawing import class_colour

GATE = "lines=[[80,0,80,96]]"


def rows(run, name, *columns):
    with (getattr(run, "folder", run) / f"{name}.csv").open(encoding="utf-8", newline="") as file:
        return [tuple(row[column] for column in columns) for row in csv.DictReader(file)]


def street(time):
    """A red one passes behind a pillar, a green one goes and returns, and a speck flickers."""
    boxes = [(round(5 + 32 * time), 30, 16, 12, RED), (66, 24, 28, 24, PILLAR)]
    boxes += [(round(np.interp(time, [0, 2, 4], [130, 30, 130])), 66, 14, 14, GREEN)]
    return boxes + [(20, 8, 8, 8, GREEN)] * (1 <= time < 1.2)


@pytest.fixture
def predict(cli, monkeypatch):
    """The command, on a model that finds colours."""
    monkeypatch.setattr(workflow, "open_engine", lambda *_: ColourEngine())
    (model := cli.folder / "colours.ckpt").touch()
    write_scene(cli.folder / "clips/street.mp4", street, 4)
    return lambda keys, source="clips": cli.predict(model, source, keys)


def test_each_object_counts_once_in_every_table(predict):
    run = predict(f"{GATE} pixel_size=2mm")
    assert rows(run, "counts", "file_name", "frame", "total", "red", "green") == [
        ("street.mp4", "", "2", "1", "1")
    ]
    tracks = sorted(rows(run, "tracks", "class", "first_time", "last_time", "height_mm"))
    assert tracks == [("green", "0.0", "3.9", "28.0"), ("red", "0.0", "3.9", "24.0")]
    assert sorted(rows(run, "crossings", "class", "line", "direction", "frame")) == [
        ("green", "1", "left", "12"),
        ("green", "1", "right", "29"),
        ("red", "1", "right", "24"),  # as it comes out from behind the pillar
    ]
    assert rows(run, "crossing_counts", "direction", "total", "red", "green") == [
        ("left", "1", "0", "1"),
        ("right", "2", "1", "1"),
    ]
    ids = [each for (each,) in rows(run, "objects", "track_id")]
    assert sorted(rows(run, "tracks", "track_id", "frames")) == [
        (each, str(ids.count(each))) for each in "12"
    ]
    results = run.read("predictions.json")
    assert sorted(str(x["track_id"]) for x in results if "track_id" in x) == sorted(ids)
    speck = [x["frame"] for x in results if x["score"] >= 0.8 and "track_id" not in x]
    assert speck == [10, 11]
    assert (run.metrics["tracks"], run.metrics["crossings"], run.metrics["images"]) == (2, 3, 40)
    assert "1 left (1 green), 2 right" in run.text and "2 that came and went" in run.text

    with av.open(str(run.folder / "pictures/street.mp4")) as video:
        frames = [each.to_ndarray(format="rgb24").astype(int) for each in video.decode(video=0)]
    assert len(frames) == 40 and frames[10][230, 320].min() > 200  # the line, four times enlarged
    red = int(dict(rows(run, "tracks", "class", "track_id"))["red"])
    trail = frames[10][140:148, 100]
    assert np.abs(trail - class_colour(red - 1)).max(1).min() < 90


def test_a_folder_with_photos_and_videos_and_a_stride(cli, predict):
    drawn(street(0)).save("clips/a.png")
    write_scene(cli.folder / "clips/empty.mp4", lambda _: [], 1)
    write_scene(cli.folder / "clips/twice.mp4", street, 4, rate=25)
    drawn(street(1)).save("clips/z.png")
    run = predict(f"{GATE} frame_stride=3 pictures=false")
    assert rows(run, "counts", "file_name", "total") == [
        ("a.png", "2"),
        ("empty.mp4", "0"),
        ("street.mp4", "2"),
        ("twice.mp4", "2"),
        ("z.png", "3"),
    ]
    assert [int(x) for (x,) in rows(run, "crossing_counts", "total")] == [0, 0, 1, 2, 1, 2]
    assert sorted(rows(run, "tracks", "track_id")) == [("1",), ("1",), ("2",), ("2",)]
    for name, frame, track_id in rows(run, "objects", "file_name", "frame", "track_id"):
        assert (frame == track_id == "") if name.endswith(".png") else int(frame) % 3 == 0


def test_classes_and_the_stride_without_tracking(predict):
    drawn(street(0)).save("clips/a.png")
    run = predict("classes=[red] frame_stride=10 pictures=false")
    assert (run.folder / "counts.csv").read_text("utf-8").splitlines() == [
        "file_name,frame,time,total,red",
        "a.png,,,1,1",
        *(
            f"street.mp4,{n}0,{n}.0,{count},{count}".replace("00", "0")
            for n, count in enumerate("1101")
        ),
    ]
    assert {each["category_name"] for each in run.read("predictions.json")} == {"red"}
    assert not (run.folder / "tracks.csv").exists()


def test_classes_with_tracking(predict):
    run = predict(f"{GATE} classes=red pictures=false")
    assert rows(run, "tracks", "class") == rows(run, "crossings", "class") == [("red",)]
    assert "Not among the classes: 1 green" in run.text


def test_ctrl_c_leaves_the_open_tracks_and_a_whole_video(cli, predict, monkeypatch):
    def stop_at_the_sixth(engine, inputs, calls=iter(range(6)), run=ColourEngine.predict):  # noqa: B008
        if next(calls) == 5:
            raise KeyboardInterrupt
        return run(engine, inputs)

    monkeypatch.setattr(ColourEngine, "predict", stop_at_the_sixth)
    with pytest.raises(SystemExit, match="130"):
        predict(GATE)
    (folder,) = {path.parent for path in cli.folder.rglob("tracks.csv")}
    assert rows(folder, "counts", "total") == [("2",)] and len(rows(folder, "tracks", "class")) == 2
    assert rows(folder, "crossings", "class", "direction") == [("green", "left")]
    assert json.loads((folder / "predictions.json").read_bytes())[-1]["frame"] == 19
    with av.open(str(folder / "pictures/street.mp4")) as video:
        assert sum(1 for _ in video.decode(video=0)) == 20


def squares(time):
    return [(round(4 + 18 * time), 12, 18, 20, "white")]


@pytest.mark.parametrize("keys", ["", "score_threshold=0.3"])
def test_a_checkpoint_and_its_export_follow_a_square(cli, model_file, keys):
    clip = write_scene(cli.folder / "a.mp4", squares, 2, rate=5, size=(64, 48))
    run = cli.predict(model_file, clip, "lines=[[30,0,30,48]] pictures=false", keys)
    assert rows(run, "tracks", "frames") == [("10",)]
    assert rows(run, "crossings", "direction") == [("right",)]


def test_the_runtime_writes_the_same_tables(predict, monkeypatch, tmp_path):
    monkeypatch.setattr(runtime, "_open", lambda *_: ColourEngine())
    options = ["--lines", "[[80,0,80,96]]", "--classes", "green", "--frame-stride", "2"]
    assert runtime.main(["a.onnx", "clips", f"--output={tmp_path / 'out'}", *options]) == 0
    run = predict(f"{GATE} classes=[green] frame_stride=2 pictures=false")
    for name in ("counts", "objects", "tracks", "crossings", "crossing_counts"):
        ours, theirs = (folder / f"{name}.csv" for folder in (tmp_path / "out", run.folder))
        assert ours.read_bytes() == theirs.read_bytes()
    assert len(rows(run, "crossings", "line")) == 2


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("source=a.mp4 lines=[80,0,80,96]", "needs brackets around each line"),
        ("source=a.mp4 lines=[[80,0,80]]", "not four numbers"),
        ("source=a.mp4 lines=[[0,216,768,216]]", f"outside the video, which is {SIZE[0]} x"),
        ("source=a.mp4 frame_stride=0", "frame_stride=0 is not valid"),
        ("source=a.png track=true", "Tracking needs a video"),
        ("source=a.png classes=[Cat]", 'names "Cat", which the model does not know'),
    ],
)
def test_mistakes_are_refused_before_the_model_loads(cli, trained, monkeypatch, keys, words):
    monkeypatch.delattr(checkpoint_engine.CheckpointEngine, "__init__")
    write_scene(cli.folder / "a.mp4", street, 0.2)
    write_image(cli.folder / "a.png")
    assert words in cli.refused("predict", [f"checkpoint={trained.path('best')}"], keys)


@pytest.mark.parametrize(
    ("failure", "words"),
    [
        ("ModuleNotFoundError(name='trackers')", "pip install -r requirements-video.txt"),
        ("ImportError('libGL.so.1: cannot open shared object file')", "opencv-python-headless"),
    ],
)
def test_a_tracker_that_cannot_be_imported(tmp_path, monkeypatch, failure, words):
    (tmp_path / "trackers.py").write_text(f"raise {failure}", "utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("trackers", "anydet_runtime.tracking.matching"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    clip = write_scene(tmp_path / "a.mp4", street, 0.2)
    assert words in runtime.main(["a.onnx", str(clip), f"--output={tmp_path / 'out'}", "--track"])


def test_the_progress_within_a_video_gives_the_time_that_is_left(predict, cli, monkeypatch):
    write_scene(cli.folder / "clips/yard.mp4", street, 4)
    shown = []
    monkeypatch.setattr(Meter, "update", lambda _, done, note: shown.append((done, note)))
    predict("frame_stride=10")
    assert [done for done, _ in shown] == pytest.approx(np.arange(8) / 4, abs=0.02)
    assert shown[-1][1] == "frame 30"
