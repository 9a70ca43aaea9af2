"""Coordinates in OpenVINO's 16-bit modes."""

import numpy as np
import openvino
import pytest
from openvino import opset13 as ops

from anydet.deploy.export import openvino_file
from anydet_runtime.engines.description import Description
from anydet_runtime.engines.openvino_engine import OpenVinoEngine
from anydet_runtime.structures import LabelMap


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_boxes_keep_their_fractions_of_a_pixel(tmp_path, precision):
    """A layer's best places pick their anchors, which are then averaged as in box voting."""
    rng = np.random.default_rng(0)
    anchors = rng.uniform(600, 1300, (64, 4)).astype(np.float32)
    images = ops.parameter([1, 8, 8, 8], np.float32, name="images")
    weights = ops.constant(rng.uniform(0, 0.01, (1, 8, 1, 1)).astype(np.float32))
    logits = ops.convolution(images, weights, [1, 1], [0, 0], [0, 0], [1, 1])
    top = ops.topk(ops.reshape(logits, [64], False), 16, 0, "max", "value")
    picked = ops.gather(ops.constant(anchors), top.output(1), 0)
    votes = ops.softmax(ops.multiply(ops.unsqueeze(top.output(0), 0), np.float32(100)), 1)
    boxes = ops.matmul(votes, picked, False, False)
    outputs = {"boxes": boxes.output(0), "places": top.output(1), "votes": votes.output(0)}
    for name, output in outputs.items():
        output.get_tensor().set_names({name})
    description = Description("boxes", LabelMap(("a",), (1,)), {"canvas": (32, 32)})
    path = tmp_path / "model.xml"
    openvino_file.save(openvino.Model(list(outputs.values()), [images]), description, path)

    inputs = {"images": rng.random((1, 8, 8, 8), np.float32)}
    found = OpenVinoEngine(path, "CPU", precision).run(inputs)
    expected = found["votes"] @ anchors[found["places"]]
    np.testing.assert_allclose(found["boxes"], expected, atol=0.01)
