"""Writing an ONNX file. `openvino_file` has the same functions."""

from collections.abc import Iterable
from pathlib import Path

from onnx import ModelProto

from anydet.deploy.export.half_precision import in_half_precision
from anydet.deploy.export.runtime_files import stored_text
from anydet_runtime.arrays import Arrays
from anydet_runtime.engines.description import METADATA_KEY, Description
from anydet_runtime.engines.geometry import Node, geometry_nodes
from anydet_runtime.engines.onnx_engine import PADDED_NMS_KEY

FILE_NAME = "model.onnx"


def convert(traced: ModelProto) -> ModelProto:
    """The traced graph in this format, which it already has."""
    return traced


def geometry(graph: ModelProto) -> set[str]:
    """The names of the nodes that must stay in float32."""
    makers = {output: node.name for node in graph.graph.node for output in node.output}
    return geometry_nodes(
        Node(node.name, node.op_type, [makers.get(name, name) for name in node.input])
        for node in graph.graph.node
    )


def halved(graph: ModelProto, batches: Iterable[Arrays]) -> ModelProto:
    """The graph with its networks in fp16, but for what would overflow on the `batches`."""
    return in_half_precision(graph, geometry(graph), batches)


def save(graph: ModelProto, description: Description, path: Path) -> None:
    """Write the graph, with the description in its metadata."""
    graph.ClearField("metadata_props")
    graph.metadata_props.add(key=METADATA_KEY, value=stored_text(description))
    graph.metadata_props.add(key=PADDED_NMS_KEY, value="true")
    path.write_bytes(graph.SerializeToString())
