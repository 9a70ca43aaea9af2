"""A Prediction as a picture, a table and supervision's detections."""

import gc
import io
import pickle
import subprocess
import sys

import numpy as np
import pandas
import pytest
import supervision
from PIL import Image
from support.datasets import write_image
from support.released import unpacked

from anydet import Prediction, Predictor, UserError
from anydet_runtime.arrays import Found
from anydet_runtime.inputs import origins
from anydet_runtime.skeleton import Skeleton
from anydet_runtime.structures import LabelMap

BOXES = [(6, 8, 18, 20), (36, 14, 20, 22)]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return unpacked("rectangles", tmp_path_factory.mktemp("weights")) / "best.ckpt"


@pytest.fixture(scope="module")
def predictor(checkpoint):
    return Predictor(checkpoint, device="cpu")


@pytest.fixture
def photo(tmp_path):
    return write_image(tmp_path / "photo.png", boxes=BOXES)


def pixels_of(photo):
    return np.array(Image.open(photo))


def test_the_picture_and_the_table_are_the_commands(cli, checkpoint, predictor, photo):
    found = predictor.predict(photo)
    assert len(found) > found.counted.sum() == 2
    run = cli.predict(checkpoint, photo, "accelerator=cpu pixel_size=0.2mm")
    assert found._repr_jpeg_() == (run.folder / "pictures/photo.png.jpg").read_bytes()
    written = pandas.read_csv(run.folder / "objects.csv").loc[:, "class":]
    pandas.testing.assert_frame_equal(found.to_pandas("0.2mm"), written, check_dtype=False)

    run = cli.predict(checkpoint, photo, "accelerator=cpu picture_threshold=0.1")
    weak = found.above(0.1)
    assert weak._repr_jpeg_() == (run.folder / "pictures/photo.png.jpg").read_bytes()
    assert len(weak.to_pandas()) == len(weak.to_supervision()) == len(weak) > 2
    assert weak.objects().draw() == found.draw()


def test_every_kind_of_image_gives_the_same_picture(predictor, photo, monkeypatch):
    monkeypatch.chdir(photo.parent)
    array, opened = pixels_of(photo), Image.open(photo)
    sources = photo.name, photo.read_bytes(), array, opened, pixels_of(photo)[::-1][::-1]
    first, *others = map(predictor.predict, sources)
    monkeypatch.chdir(photo.parent.parent)
    array[:] = 0  # as a camera's buffer is filled again
    opened.close()
    assert all(each.draw() == first.draw() for each in others)
    assert pickle.loads(pickle.dumps(first)).draw() == first.draw()
    assert pickle.loads(pickle.dumps(others[1])).draw(photo) == first.draw()


def test_many_predictions_hold_only_the_latest_images(predictor, photo, monkeypatch):
    monkeypatch.setattr(origins, "_MOST_PIXELS", 2 * 64 * 48)
    held, reused, expected = pixels_of(photo), pixels_of(photo), predictor.predict(photo).draw()
    early = list(predictor.predict_many([held, reused, pixels_of(photo)]))
    frames = (pixels_of(photo) for _ in range(4))
    later = [(x, x.draw()) for x in predictor.predict_many(frames, batch_size=4)]
    assert all(picture == expected for _, picture in later) and len(origins._copies) == 2

    reused[:] = 0
    assert early[0].draw() == expected
    for each, cause in zip(early[1:], ("has changed", "is gone"), strict=True):
        with pytest.raises(UserError, match=cause):
            each.draw()
        assert each._repr_jpeg_() is None and each.draw(photo) == expected
    del later
    gc.collect()
    assert not origins._copies


def test_another_image_is_never_drawn_on(predictor, photo):
    found = predictor.predict(photo)
    write_image(photo, boxes=BOXES[:1])
    with pytest.raises(UserError, match=r"photo\.png has changed"):
        found.draw()
    photo.unlink()
    with pytest.raises(UserError, match="not found"):
        found.draw()
    with pytest.raises(UserError, match=r"\(64, 48\), and the prediction's had \(48, 64\)"):
        found.draw(np.zeros((64, 48, 3), np.uint8))


def test_supervision_draws_the_masks_and_the_names(predictor, photo):
    found, scene = predictor.predict(photo), pixels_of(photo)
    detections, objects = found.to_supervision(), found.objects()
    assert detections["class_name"].tolist() == objects.names
    assert [predictor.class_names[n] for n in detections.class_id] == objects.names
    assert np.array_equal(detections.xyxy, objects.boxes)
    assert np.array_equal(detections.confidence, objects.scores)
    assert detections.area.tolist() == found.to_pandas()["mask_area"].tolist()
    tinted = supervision.MaskAnnotator().annotate(scene.copy(), detections)
    assert np.array_equal((tinted != scene).any(2), objects.masks.any(0))
    for annotator in (supervision.BoxAnnotator(), supervision.LabelAnnotator()):
        assert (annotator.annotate(scene.copy(), detections) != scene).any()


def test_an_image_without_objects_has_every_column(predictor, photo):
    found = predictor.predict(photo)
    nothing = found.above(1)
    assert nothing.to_pandas().dtypes.equals(found.to_pandas().dtypes)
    merged = supervision.Detections.merge([nothing.to_supervision(), found.to_supervision()])
    assert len(merged) == 2 and nothing.draw().size == (640, 480)


def test_supervision_gets_the_points_that_each_class_has():
    skeleton = Skeleton(("head", "tail"), class_points=(("fish", (0, 1)), ("worm", (1,))))
    points = np.float32([[[5, 5], [15, 15]], [[33, 3], [45, 15]]])
    found = Found(
        boxes=np.float32([[0, 0, 20, 20], [30, 0, 50, 20]]),
        scores=np.float32([0.9, 0.8]),
        labels=np.arange(2),
        keypoints=points,
        keypoint_scores=np.float32([[0.9, 0.7], [0, 0.6]]),
    )
    prediction = Prediction(found, (30, 60), LabelMap(("fish", "worm"), (1, 2), skeleton))
    theirs = supervision.KeyPoints.from_detections(prediction.to_supervision())
    assert theirs.xy.tolist() == [[[5, 5], [15, 15]], [[0, 0], [45, 15]]]
    assert np.array_equal(theirs.keypoint_confidence, found.keypoint_scores)
    drawn = supervision.VertexAnnotator(radius=1).annotate(np.zeros((30, 60, 3), np.uint8), theirs)
    assert [drawn[int(y), int(x)].any() for x, y in points.reshape(4, 2)] == [1, 1, 0, 1]
    assert prediction.to_pandas()["head_x"].isna().tolist() == [False, True]


def test_a_classifier_gives_its_answer(photo):
    found = Prediction(Found(scores=np.float32([0.2, 0.8])), (48, 64), LabelMap(("a", "b"), (1, 2)))
    assert found.to_pandas()[["class", "score"]].values.tolist() == [["b", 0.8]]
    assert found.to_supervision().get_top_k(1)[0].tolist() == [1]
    assert found.draw(photo).getpixel((0, 0)) == (255, 255, 255)


WITHOUT_MATPLOTLIB = """
import sys
sys.modules["matplotlib"] = sys.modules["anydet"] = None
from anydet_runtime import Predictor
sys.stdout.buffer.write(Predictor(sys.argv[1]).predict(sys.argv[2])._repr_jpeg_())
"""


@pytest.mark.slow
def test_the_runtime_draws_with_pillows_own_font(tmp_path, photo):
    model = unpacked("export_format_1", tmp_path) / "model.onnx"
    picture = subprocess.check_output([sys.executable, "-c", WITHOUT_MATPLOTLIB, model, photo])
    caption = np.array(Image.open(io.BytesIO(picture)))[:12, :100]
    assert caption.min() < 100 and np.median(caption) > 200
