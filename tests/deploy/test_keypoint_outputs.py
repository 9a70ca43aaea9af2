"""A trained keypoint model's points in predictions, tables, pictures, tiles and exports."""

import csv
import json

import av
import mlflow
import numpy as np
import pandas
import pytest
from PIL import Image
from support.kites import NAMES, write_kites
from support.released import unpacked

from anydet import Predictor
from anydet.deploy.export.comparison import Comparison, _compare_detections
from anydet_runtime.__main__ import main
from anydet_runtime.arrays import Found
from anydet_runtime.outputs.object_table import ObjectTable
from anydet_runtime.predict.prediction import Prediction
from anydet_runtime.predict.seams import join
from anydet_runtime.skeleton import Skeleton
from anydet_runtime.structures import LabelMap

COLUMNS = [f"{name}_{value}" for name in NAMES for value in ("x", "y", "score")]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_kites(tmp_path_factory.mktemp("kites"))


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """From scripts/write_test_weights.py."""
    return unpacked("kites", tmp_path_factory.mktemp("weights")) / "best.ckpt"


def true_points(root):
    """[6 images, 2 kites, 4, 2]."""
    content = json.loads((root / "annotations/keypoints_val.json").read_bytes())
    return np.reshape([x["keypoints"] for x in content["annotations"]], (6, 2, 4, 3))[..., :2]


def points_in(path):
    """[N, 4, 3] from a table."""
    with path.open(encoding="utf-8", newline="") as file:
        return np.reshape(
            [[float(x[c]) for c in COLUMNS] for x in csv.DictReader(file)], (-1, 4, 3)
        )


def error(found, truth):
    """The median distance of a nose or a tail [N, 4, 2] from its kite's. Wings look alike."""
    distances = np.linalg.norm(found[:, None, ::3, :2] - truth[:, ::3], axis=-1).max(-1)
    return np.median(distances.min(0))


def test_python_the_tables_and_the_results_have_the_same_points(cli, checkpoint, root):
    photo = cli.folder / "large.png"  # which is not at the model's scale
    Image.open(root / "val/1_1.png").resize((384, 288)).save(photo)
    predictor, run = Predictor(checkpoint), cli.predict(checkpoint, photo, "score_threshold=auto")
    found = predictor.predict(photo).objects()
    assert predictor.keypoint_names == found.keypoint_names == NAMES
    assert (
        found.keypoints.shape == (2, 4, 2) and error(found.keypoints / 3, true_points(root)[0]) < 2
    )
    expected = np.dstack((found.keypoints, found.keypoint_scores))
    for points in (
        points_in(run.folder / "objects.csv"),
        found.to_pandas()[COLUMNS],
        [each["keypoints"] for each in run.read("predictions.json")],
    ):
        np.testing.assert_allclose(np.reshape(points, (2, 4, 3)), expected, atol=1e-3)
    assert found.above(2).keypoints.shape == (0, 4, 2) and found.above(2).to_coco() == []


@pytest.mark.parametrize("keys", ["", "track=true"])
def test_pictures_and_videos_have_the_skeletons(cli, checkpoint, root, keys):
    photo = Image.open(root / "val/1_1.png")
    photo.save(clip := cli.folder / "clip.tif")
    if keys:
        with av.open(str(clip := cli.folder / "clip.mp4"), "w") as container:
            stream = container.add_stream("libx264", 10, options={"crf": "0"})
            stream.width, stream.height = photo.size
            for frame in (*(av.VideoFrame.from_image(photo) for _ in range(10)), None):
                container.mux(stream.encode(frame))
    run = cli.predict(checkpoint, clip, keys)
    (drawn,) = (run.folder / "pictures").iterdir()
    if keys:
        with av.open(str(drawn)) as container:
            pictures = [list(container.decode())[-1].to_image()]
    else:
        pictures = [Image.open(drawn), Predictor(checkpoint).predict(photo).draw()]
    points = points_in(run.folder / ("tracks.csv" if keys else "objects.csv"))
    edges = (points[:, 0, :2] + points[:, 1, :2]) / 2  # from the nose to a wing, in a grey image
    for picture in pictures:
        for x, y in (edges * picture.width / photo.width).astype(int):
            assert np.ptp(np.array(picture)[y - 1 : y + 2, x - 1 : x + 2], axis=2).max() > 80


@pytest.mark.parametrize("keys", ["data.tile=128 data.tile_overlap=0.45", "data.min_size=288"])
def test_tiles_and_a_crowds_parts_keep_the_points_places(cli, checkpoint, root, keys, monkeypatch):
    """The mosaic has 18 kites, and the model has room for 10."""
    monkeypatch.setattr("anydet_runtime.predict.predictor._LOWEST_DEFAULT_LIMIT", 10)  # not a cap
    mosaic, truth = Image.new("RGB", (384, 288)), []
    for n in range(9):
        corner = n % 3 * 128, n // 3 * 96
        mosaic.paste(Image.open(root / f"val/1_{n % 6 + 1}.png"), corner)
        truth += list(true_points(root)[n % 6] + corner)
    mosaic.save(path := cli.folder / "mosaic.png")
    run = cli.predict(checkpoint, path, keys, "pictures=false")
    points = points_in(run.folder / "objects.csv")
    assert len(points) >= 16 and error(points, np.array(truth)) < 2


def detections(boxes, points, sureness, **fields):
    """Of one class, with scores of 0.9, 0.8, ..."""
    count, arrays = len(boxes), (np.array(x, np.float32) for x in (boxes, points, sureness))
    found = Found(**dict(zip(("boxes", "keypoints", "keypoint_scores"), arrays, strict=True)))
    scores = 0.9 - np.arange(count, dtype=np.float32) / 10
    return found.replace(scores=scores, labels=np.zeros(count, int), valid=scores > 0, **fields)


@pytest.mark.parametrize("is_cut", [True, False])
def test_pieces_give_their_surest_points_and_whole_views_the_best_ones(is_cut):
    boxes = [[10, 0, 100, 20], [60, 0, 150, 20]] if is_cut else [[65, 0, 95, 20]] * 2
    points, sureness = [[(66, 1), (67, 2)], [(68, 3), (69, 4)]], [(0.9, 0.1), (0.2, 0.8)]
    seen = detections(boxes, points, sureness, tile=np.arange(2), cut=np.full(2, is_cut))
    windows = np.array([[0.0, 0, 100, 100], [60, 0, 160, 100]])
    found = join(seen, windows, windows, np.zeros(2, bool))
    assert found.keypoints.tolist() == [[[66, 1], [69, 4] if is_cut else [67, 2]]]
    assert found.keypoint_scores[0, 1] == pytest.approx(0.8 if is_cut else 0.1)


def test_a_point_that_the_class_lacks_is_zeros_and_empty_cells():
    classes = LabelMap(("pin",), (1,), Skeleton(("a", "b"), class_points=(("pin", (1,)),)))
    found = detections([[0, 0, 9, 9]], [[(1, 2), (3, 4)]], [(0, 0.5)])
    (entry,) = Prediction(found, (10, 10), classes).to_coco()
    (row,) = ObjectTable(classes, {"pin": 0.5}).rows([entry])
    assert entry["keypoints"] == [0, 0, 0, 3, 4, 0.5]
    assert list(row.values())[-6:] == [None, None, None, 3, 4, 0.5]


@pytest.mark.parametrize(
    ("shift", "sureness", "verdict"), [(1, 0.9, "passed"), (3, 0.9, "mismatch"), (7, 0.1, "passed")]
)
def test_the_self_check_refuses_a_sure_point_that_has_moved(shift, sureness, verdict):
    sides = (detections([[0, 0, 9, 9]], [[(1 + x, 2)]], [(sureness,)]) for x in (0, shift))
    _compare_detections(result := Comparison(), *sides, threshold=0.05, exact=True)
    assert result.verdict("fp32") == verdict


@pytest.mark.slow
def test_an_export_keeps_its_points_in_the_runtime_and_in_mlflow(cli, checkpoint, root):
    places = [f"checkpoint={checkpoint}", f"data.root={root}", f"tracking.uri={cli.tracking_uri}"]
    keys = "format=openvino data.canvas=[96,128] log_model=true"
    run = cli.run("export", places, keys)
    report, name = run.read("export.json"), "val/keypoints/AP"
    assert report["verdict"] == "passed" and report["fp32"]["largest"]["point"] < 1.25
    assert report["checkpoint"][name] > 0.9
    assert report["fp32"][name] == pytest.approx(report["checkpoint"][name], abs=0.005)
    assert main([str(run.model), str(root / "val"), f"--output={cli.folder / 'alone'}"]) == 0
    points = points_in(cli.folder / "alone/objects.csv")
    assert error(points, true_points(root).reshape(-1, 4, 2)) < 2
    model, photo = mlflow.pyfunc.load_model(run.folder / "mlflow_model"), root / "val/1_1.png"
    (results,) = model.predict(pandas.DataFrame({"image": [photo.read_bytes()]}))["predictions"]
    assert results == Predictor(run.model).predict(photo).to_coco()
    assert "keypoints" in str(model.metadata.get_output_schema())
