"""Counts past a model's limits, with an engine that finds white squares until it is out of room."""

from dataclasses import asdict

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from support.batches import model_settings

from anydet.datasets.settings import DataSettings
from anydet.weights.checkpoints import Checkpoint
from anydet_runtime.arrays import Found
from anydet_runtime.counting import CountRecord
from anydet_runtime.engines.description import Description
from anydet_runtime.engines.engine import Engine, ExportEngine
from anydet_runtime.predict.fitting import fit
from anydet_runtime.predict.predictor import predict_images
from anydet_runtime.structures import LabelMap, Limits

CLASSES = LabelMap(("square",), (1,))
CELL = np.pad(np.full((12, 12), 255, np.uint8), 6)
WHOLE = DataSettings(min_size=480, max_size=720)


class Squares(Engine):
    def __init__(self, data, slots=100, capacity=75, **description):
        self.description = Description(
            "boxes", CLASSES, asdict(data), slots, 0.05, capacity=capacity, **description
        )
        self.inputs = 0

    def predict(self, inputs):
        own, images = self.description, inputs["images"]
        self.inputs += len(images)
        boxes = np.zeros((len(images), own.max_detections, 4), np.float32)
        for slots, image in zip(boxes, images, strict=True):
            places = ndimage.find_objects(ndimage.label(image[..., 0] > 127)[0])
            found = [(x.start, y.start, x.stop, y.stop) for y, x in places]
            found = found[: min(own.capacity, own.max_detections)]
            slots[: len(found)] = np.reshape(found, (-1, 4))
        valid = boxes[..., 2] > 0
        return Found(boxes=boxes, scores=np.float32(0.9) * valid, labels=0 * valid, valid=valid)


class ExportedSquares(Squares, ExportEngine):
    def run(self, inputs):
        raise NotImplementedError


def predicted(engine, rows, columns, given=None):
    image = Image.fromarray(np.tile(CELL, (rows, columns))).convert("RGB")
    return predict_images(engine, [fit(image, engine.description)], Limits(None, given))[0]


@pytest.mark.parametrize(
    "engine",
    [
        Squares(WHOLE),
        Squares(WHOLE, capacity=1000),
        ExportedSquares(DataSettings(min_size=480, max_size=720, canvas=(736, 736))),
        Squares(DataSettings(tile=128, tile_whole_image=False)),
        Squares(DataSettings(tile=320, tile_whole_image=True)),
    ],
    ids=["proposals", "slots", "export", "all tiles together", "each tile"],
)
def test_every_object_is_counted_once_whichever_limit_is_full(engine):
    found = predicted(engine, 20, 30)
    corners = sorted(map(tuple, found.objects().boxes.round().tolist()))
    starts = [(24 * x + 6, 24 * y + 6) for x in range(30) for y in range(20)]
    assert corners == [(x, y, x + 12, y + 12) for x, y in starts]
    assert found.doubt is None


def test_a_crowd_that_lies_within_one_part_is_counted():
    engine, image = Squares(WHOLE), Image.new("RGB", (720, 480))
    image.paste(Image.fromarray(np.tile(CELL, (10, 10))))
    (found,) = predict_images(engine, [fit(image, engine.description)], Limits())
    assert len(found.objects()) == 100 and found.doubt is None


def test_an_image_within_the_limits_runs_once():
    engine = Squares(WHOLE)
    assert len(predicted(engine, 4, 6)) == 24 and engine.inputs == 1


@pytest.mark.parametrize("data", [WHOLE, DataSettings(tile=128)])
def test_a_limit_that_the_user_gave_holds_and_is_named(data):
    found = predicted(Squares(data, slots=200), 20, 30, given=200)
    assert len(found) == 200 and "max_detections=200" in found.doubt


def test_an_image_that_no_parts_can_count_is_named():
    engine, dots = Squares(DataSettings(min_size=64), capacity=1000), np.zeros((64, 64, 3), "B")
    dots[::2, ::2] = 255
    (found,) = predict_images(engine, [fit(Image.fromarray(dots), engine.description)], Limits())
    assert len(found) < 1024 and "even in parts" in found.doubt


def test_a_limit_that_was_lowered_in_training_holds_and_is_named():
    found = predicted(Squares(WHOLE, slots=5), 4, 6)
    assert len(found) == 5 and "max_detections=5" in found.doubt


def test_an_image_far_more_crowded_than_validation_is_named():
    record = CountRecord(10, 50, 50, 0.0, most_objects=6, threshold_images=(10,))
    engine = Squares(WHOLE, thresholds=(0.5,), counting=record)
    assert predicted(engine, 3, 4).doubt is None
    assert "up to 6 objects" in predicted(engine, 4, 6).doubt


def test_an_image_that_an_exports_canvas_shrinks_is_named():
    data = DataSettings(min_size=64, max_size=96, canvas=(64, 96))
    assert predicted(ExportedSquares(data), 2, 3).doubt is None
    assert "shrunk to 67%" in predicted(ExportedSquares(data), 3, 2).doubt
    assert predicted(ExportedSquares(data, trained_on_canvas=True), 3, 2).doubt is None


@pytest.mark.parametrize("name", ["maskrcnn_small", "retinanet_small"])
def test_proposals_and_candidates_rise_with_max_detections(name):
    stored = Checkpoint(model_settings(name), CLASSES, WHOLE, {})
    assert stored.model.capacity < 800
    assert stored.with_limits(Limits(None, 800)).model.capacity == 800
