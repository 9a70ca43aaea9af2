"""Half-precision arithmetic on a CPU, where ONNX Runtime would compute in float32."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from anydet import Predictor
from anydet_runtime.engines.geometry import LAYERS


def half_tensors(graph):
    """The names of a graph's float16 tensors, by ONNX's own inference."""
    inferred = onnx.shape_inference.infer_shapes(graph, check_type=True, strict_mode=True).graph
    types = {value.name: value.type.tensor_type.elem_type for value in inferred.value_info}
    types |= {tensor.name: tensor.data_type for tensor in inferred.initializer}
    return {name for name, kind in types.items() if kind == TensorProto.FLOAT16}


def write_rounding(source, target):
    """Copy an export so that each node computes in float32, and each float16 result is rounded.

    That is what a GPU does, whose float16 kernels accumulate in float32.
    """
    graph = onnx.load(source)
    half, nodes = half_tensors(graph), []
    for tensor in graph.graph.initializer:
        if tensor.name in half:
            values = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    for node in graph.graph.node:
        nodes.append(node)
        for place, name in enumerate(node.output):
            if name in half:
                node.output[place] = f"{name} exact"
                if node.op_type == "Cast":
                    node.attribute[0].i = TensorProto.FLOAT
                rounded, kept = f"{name} rounded", f"{name} kept"
                nodes += [
                    helper.make_node("Cast", [f"{name} exact"], [rounded], to=TensorProto.FLOAT16),
                    # Without this between them, the runtime may drop both casts.
                    helper.make_node("Concat", [rounded], [kept], axis=0),
                    helper.make_node("Cast", [kept], [name], to=TensorProto.FLOAT),
                ]
    graph.graph.ClearField("node")
    graph.graph.node.extend(nodes)
    graph.graph.ClearField("value_info")
    onnx.save(graph, target)
    return target


def assert_half_precision_holds(export, image):
    """An fp16 export has passed, most layers are float16, and rounding leaves its answers."""
    assert export.read("export.json")["fp16"]["verdict"] == "passed"
    half = half_tensors(graph := onnx.load(export.model))
    layers = [node.output[0] in half for node in graph.graph.node if node.op_type in LAYERS]
    assert sum(layers) > 0.6 * len(layers)
    rounding = write_rounding(export.model, export.folder / "rounding.onnx")
    expected, found = (Predictor(x, device="cpu").predict(image) for x in (export.model, rounding))
    assert len(found) and found.scores[0] == pytest.approx(expected.scores[0], abs=0.02)
    assert found.boxes is None or np.isfinite(found.boxes).all()
