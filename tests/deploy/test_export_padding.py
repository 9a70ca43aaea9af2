"""An export's one canvas gives each image the detections of its own canvas."""

import numpy as np
import pytest
import torch
from PIL import Image
from support.batches import narrow_model

from anydet.batches.arrays import as_batch
from anydet.deploy.export.padding import own_canvases, padding_hidden
from anydet.ops.install import bake_convs
from anydet_runtime.predict.fitting import detector_inputs
from anydet_runtime.preprocessing import Preprocessing, canvas_for, resized


@pytest.mark.parametrize("rules", [Preprocessing(800, 1333), Preprocessing(64, 107)])
def test_the_graph_finds_the_canvas_of_any_size(rules):
    sizes = np.random.default_rng(0).integers(200, 3000, (500, 2)).tolist()
    found = own_canvases(torch.tensor([resized(size, rules) for size in sizes]), rules)
    assert found.tolist() == [list(canvas_for(size, rules)) for size in sizes]


@pytest.mark.parametrize(
    ("name", "backbone"), [("fasterrcnn_small", "test_resnet"), ("retinanet", "test_efficientnet")]
)
def test_the_extra_padding_changes_no_detection(name, backbone):
    """The image ends short of its own canvas, at whose edge RoIAlign repeats the last cell."""
    keys = f"model.backbone.name={backbone}", "model.backbone.norm=group", "model.score_threshold=0"
    model, rules = narrow_model(name, *keys).eval(), Preprocessing(100, 200)
    bake_convs(model)
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(200, 100, 3), dtype="B"))
    small, square = (
        as_batch(detector_inputs([image], [(200, 100)], canvas, rules))
        for canvas in (canvas_for((200, 100), rules), (256, 256))
    )
    own = model.predict(small)
    with padding_hidden(model, square, rules):
        hidden = model.predict(square)
    assert own.valid.all() and (model.predict(square).boxes - own.boxes).abs().max() > 1
    torch.testing.assert_close(hidden.boxes[:, :10], own.boxes[:, :10], atol=0.05, rtol=0)
    torch.testing.assert_close(hidden.scores[:, :10], own.scores[:, :10], atol=1e-4, rtol=0)
