"""Making the networks of an ONNX graph compute in float16, and leaving the rest in float32.

ONNX Runtime's converter starts from the other end: every tensor becomes float16, and the nodes
that are exempt get casts. That rounds the coordinates between two such nodes, and their constants.
"""

from collections.abc import Iterable
from functools import cache

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
from onnx_ir.passes.common import NameFixPass, RemoveUnusedNodesPass

from anydet_runtime.arrays import Arrays
from anydet_runtime.engines.geometry import LAYERS

FLOAT, HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16
_LARGEST = 65504 / 4  # other images than those measured need room too
# These go along with the layers around them. Norms, means, softmax and top-k are not among them.
_BETWEEN_LAYERS = {
    *("Add", "Div", "Mul", "Sub", "AveragePool", "MaxPool", "Resize"),
    *("Clip", "Erf", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu", "Sigmoid", "Tanh"),
    *("Concat", "Expand", "Gather", "Pad", "Reshape", "Shape", "Slice", "Split", "Squeeze"),
    *("Transpose", "Unsqueeze"),
}


def _operands(node: ir.Node) -> dict[int, ir.Value]:
    """The float32 inputs that take the node's type, by their place. Resize's scales do not."""
    inputs = node.inputs[:1] if node.op_type == "Resize" else node.inputs
    return {n: value for n, value in enumerate(inputs) if value and value.dtype == FLOAT}


def _results(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.outputs if value.dtype == FLOAT]


def _is_read_only_by(node: ir.Node, readers: set[ir.Node]) -> bool:
    return all(not x.is_graph_output() and readers >= set(x.consumers()) for x in _results(node))


def _last_linear_layers(graph: ir.Graph) -> set[ir.Node]:
    """Those with no layer after them. They give the boxes and the scores, and cost little."""
    at_end = set[ir.Node]()
    for node in reversed(graph):
        readers = {reader for value in _results(node) for reader in value.consumers()}
        if all(reader in at_end and reader.op_type not in LAYERS for reader in readers):
            at_end.add(node)
    return {node for node in at_end if node.op_type in ("Gemm", "MatMul")}


def _half_nodes(graph: ir.Graph, exact: set[ir.Node]) -> set[ir.Node]:
    """The layers, and what lies wholly between layers, less the `exact` nodes."""
    chosen = {node for node in graph if node.op_type in LAYERS} - exact
    between = [node for node in graph if node.op_type in _BETWEEN_LAYERS and node not in exact]
    chosen.update(between)
    while True:
        before = len(chosen)
        chosen.difference_update(x for x in between[::-1] if not _is_read_only_by(x, chosen))
        chosen.difference_update(x for x in between if chosen.isdisjoint(x.predecessors()))
        if len(chosen) == before:
            return chosen


def _too_large(model: ir.Model, nodes: set[ir.Node], batches: Iterable[Arrays]) -> set[ir.Node]:
    """Those of the `nodes` that read or give a value near the end of float16's range."""
    values = {node: [*_operands(node).values(), *_results(node)] for node in nodes}
    probed, peaks = ir.to_proto(model), dict[ir.Value, str]()
    probed.graph.ClearField("node")
    for node in model.graph:
        probed.graph.node.append(ir.to_proto(node))
        for value in (x for x in values.get(node, ()) if x not in peaks):
            size, peaks[value] = f"{value.name} size", f"{value.name} peak"
            probed.graph.node.append(onnx.helper.make_node("Abs", [value.name or ""], [size]))
            probed.graph.node.append(onnx.helper.make_node("ReduceMax", [size], [peaks[value]]))
            probed.graph.output.add(name=peaks[value])
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # In the graph's own order, each tensor is measured at once, and can be freed.
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(
        probed.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    large = set[ir.Value]()
    for inputs in batches:
        measured = zip(peaks, session.run(list(peaks.values()), inputs), strict=True)
        large.update(value for value, peak in measured if peak.item() > _LARGEST)
    return {node for node in nodes if not large.isdisjoint(values[node])}


def _retype(graph: ir.Graph, half: set[ir.Node]) -> None:
    """Give the `half` nodes float16 operands, and cast wherever the two precisions meet."""

    def cast(value: ir.Value, to: ir.DataType) -> ir.Value:
        node = ir.node("Cast", [value], {"to": to.value})
        node.outputs[0].dtype, node.outputs[0].shape = to, value.shape
        graph.append(node)
        return node.outputs[0]

    @cache
    def narrowed(value: ir.Value) -> ir.Value:
        if (fixed := ir.convenience.get_const_tensor(value)) is None:
            return cast(value, HALF)
        tensor = ir.tensor(fixed.numpy().astype(np.float16), name=f"{value.name}.fp16")
        graph.register_initializer(weights := ir.val(tensor.name, const_value=tensor))
        return weights

    for node in [node for node in graph if node in half]:
        for place, value in _operands(node).items():
            node.replace_input_with(place, narrowed(value))
        for value in _results(node):
            value.type = ir.TensorType(HALF)
            others = [use for use in value.uses() if use.node not in half]
            if others or value.is_graph_output():
                widened = cast(value, FLOAT)
                for reader, place in others:
                    reader.replace_input_with(place, widened)
                if value.is_graph_output():
                    widened.name, value.name = value.name, f"{value.name}.fp16"
                    graph.outputs[graph.outputs.index(value)] = widened
    graph.sort()


def in_half_precision(
    graph: onnx.ModelProto, geometry: set[str], batches: Iterable[Arrays]
) -> onnx.ModelProto:
    """Return a graph with the same inputs and outputs, whose layers compute in float16.

    The nodes named in `geometry` stay in float32, and so does what would overflow on `batches`.
    """
    model = ir.from_proto(onnx.shape_inference.infer_shapes(graph))
    exact = {node for node in model.graph if node.name in geometry}
    exact |= _last_linear_layers(model.graph)
    exact |= _too_large(model, _half_nodes(model.graph, exact), batches)
    _retype(model.graph, _half_nodes(model.graph, exact))
    return ir.to_proto(NameFixPass()(RemoveUnusedNodesPass()(model)).model)
