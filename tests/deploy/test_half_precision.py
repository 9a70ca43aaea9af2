"""ONNX exports in float16, with the arithmetic of a GPU."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from support.half_precision import half_tensors, write_rounding

from anydet.deploy.export import onnx_file

# The best cells of a small network pick their anchors, which a last layer then moves.
DETECTOR = """
<ir_version: 10, opset_import: ["": 18]>
detector (float[1, 4, 8, 8] images) => (float[1, 8, 4] boxes, float[1, 4, 8, 8] cells) {
    first = Conv(images, w1)
    active = Relu(first)
    cells = Conv(active, w2)
    squares = Mul(cells, cells)
    energy = ReduceMean<keepdims = 0>(squares, channels)
    keys = Reshape(energy, flat)
    top, places = TopK(keys, eight)
    picked = Gather(anchors, places)
    shifts = MatMul(top, w3)
    boxes = Add(picked, shifts)
}
"""


def detector(gain):
    rng, graph = np.random.default_rng(0), onnx.parser.parse_model(DETECTOR)
    weights = {
        "w1": gain * rng.normal(size=(4, 4, 1, 1)),
        "w2": rng.normal(size=(4, 4, 1, 1)) / gain,
    }
    weights |= {"w3": rng.normal(size=(8, 4)) / 1e4, "anchors": rng.uniform(600, 4000, (64, 4))}
    fixed = {name: values.astype(np.float32) for name, values in weights.items()}
    fixed |= {"channels": np.array([1]), "flat": np.array([1, 64]), "eight": np.array([8])}
    graph.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in fixed.items())
    for node in graph.graph.node:
        node.name = node.output[0]
    return graph


def rounded_run(graph, inputs, folder):
    onnx.checker.check_model(graph, full_check=True)
    onnx.save(graph, folder / "half.onnx")
    rounding = write_rounding(folder / "half.onnx", folder / "rounding.onnx")
    return onnxruntime.InferenceSession(rounding).run(None, inputs)


def in_half(graph):
    half = half_tensors(graph)
    return {x.name for x in graph.graph.node if x.output[0] in half and x.op_type != "Cast"}


@pytest.fixture
def inputs():
    return {"images": np.random.default_rng(1).normal(size=(1, 4, 8, 8)).astype(np.float32)}


def test_layers_are_rounded_and_coordinates_are_not(tmp_path, inputs):
    exact = detector(gain=1)
    halved = onnx_file.halved(exact, [inputs])
    assert in_half(halved) == {"first", "active", "cells"}
    assert (halved.graph.input, halved.graph.output) == (exact.graph.input, exact.graph.output)
    (boxes, cells), expected = (rounded_run(x, inputs, tmp_path) for x in (halved, exact))
    np.testing.assert_allclose(boxes, expected[0], atol=1e-3, rtol=0)
    np.testing.assert_allclose(cells, expected[1], atol=0.02)
    assert (cells == cells.astype(np.float16)).all() and (cells != expected[1]).any()


@pytest.mark.filterwarnings("ignore:overflow encountered")
@pytest.mark.parametrize("gain", [1e4, 1e6])
def test_what_would_overflow_stays_in_float32(tmp_path, inputs, gain):
    """The first gain is too large for the results, and the second for the weights too."""
    exact = detector(gain)
    inputs = {"images": 4 * inputs["images"]}
    unmeasured = rounded_run(onnx_file.halved(exact, []), inputs, tmp_path)[1]
    assert not np.isfinite(unmeasured).all()
    boxes = rounded_run(onnx_file.halved(exact, [inputs]), inputs, tmp_path)[0]
    np.testing.assert_allclose(boxes, rounded_run(exact, inputs, tmp_path)[0], atol=1e-3, rtol=0)
