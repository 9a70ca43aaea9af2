"""Prediction on a GPU: a replayed graph, small masks, and the precision of validation."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
from support.batches import CLASSES, detection_batch, label_map, narrow_model
from support.graph_stand_in import Graph, give_cpu_graphs
from torch.testing import assert_close

from anydet.batches.arrays import as_inputs
from anydet.datasets.settings import DataSettings
from anydet.deploy.checkpoint_engine import CheckpointEngine
from anydet.hardware.backends.cpu import Cpu
from anydet.weights.checkpoints import Checkpoint
from anydet_runtime.structures import LabelMap


@pytest.fixture(scope="module")
def checkpoint():
    model = narrow_model("maskrcnn", "model.rpn.test_candidates=8", "model.max_detections=4")
    classes = LabelMap(tuple("abcd"), tuple(range(CLASSES)))
    return Checkpoint(model.settings, classes, DataSettings(), model.state_dict())


def photos(count):
    return [as_inputs(detection_batch(seed=n)) for n in range(count)]


@pytest.mark.parametrize("static", [True, False])
def test_a_recurring_shape_is_replayed_for_any_thread(checkpoint, monkeypatch, caplog, static):
    plain = CheckpointEngine(checkpoint, "cpu", None)
    give_cpu_graphs(monkeypatch.setattr)
    engine = CheckpointEngine(checkpoint, "cpu", None)
    engine.model.fixed_shapes = static
    with torch.inference_mode():
        found = [engine.predict(photo) for photo in photos(3)]
    with ThreadPoolExecutor(2) as threads:
        found += threads.map(engine.predict, photos(5)[3:])
    expected = [vars(plain.predict(photo)) for photo in photos(5)]
    assert_close(list(map(vars, found)), expected, atol=1e-4, rtol=1e-4)
    assert found[0].valid.any() and found[0].masks.shape == (2, 4, 28, 28)
    assert (Graph.captures, Graph.replays) == ((1, 4) if static else (0, 0)) and not caplog.text


def test_keypoints_are_replayed(monkeypatch):
    model = narrow_model(
        "keypointrcnn_small", "model.rpn.test_candidates=8", "model.max_detections=4"
    )
    stored = Checkpoint(
        model.settings, label_map("keypointrcnn"), DataSettings(), model.state_dict()
    )
    plain = CheckpointEngine(stored, "cpu", None)
    give_cpu_graphs(monkeypatch.setattr)
    engine = CheckpointEngine(stored, "cpu", None)
    engine.model.fixed_shapes = True
    for photo in photos(3):
        found = engine.predict(photo)
        assert_close(vars(found), vars(plain.predict(photo)), atol=1e-4, rtol=1e-4)
    assert found.keypoint_scores.any() and (Graph.captures, Graph.replays) == (1, 2)


@pytest.mark.parametrize(
    ("validated", "given", "native", "expected"),
    [
        ("bf16", None, True, "bf16"),
        ("fp16", None, True, "fp16"),
        ("bf16", "fp32", True, "fp32"),
        ("bf16", None, False, "fp32"),
        ("fp32", None, True, "fp32"),
        (None, None, True, "fp32"),
    ],
)
def test_a_gpu_predicts_in_the_precision_of_validation(
    checkpoint, monkeypatch, validated, given, native, expected
):
    stored = replace(checkpoint, precision=validated)
    monkeypatch.setattr(Cpu, "runs_natively", lambda *arguments: native)
    assert CheckpointEngine(stored, "cpu", given).device.endswith("fp32")
    monkeypatch.setattr(Cpu, "name", "gpu")
    assert CheckpointEngine(stored, "gpu", given).device.endswith(expected)
