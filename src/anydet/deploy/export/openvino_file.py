"""Writing an OpenVINO IR file. `onnx_file` has the same functions."""

import io
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import openvino
from onnx import ModelProto
from openvino import opset13

from anydet.deploy.export.runtime_files import stored_text
from anydet_runtime.arrays import Arrays
from anydet_runtime.engines.description import METADATA_KEY, Description
from anydet_runtime.engines.openvino_engine import geometry

FILE_NAME = "model.xml"


def convert(traced: ModelProto) -> openvino.Model:
    """The traced graph in this format."""
    return openvino.convert_model(io.BytesIO(traced.SerializeToString()))


def halved(graph: openvino.Model, batches: Iterable[Arrays]) -> openvino.Model:
    """Store the layers' weights as fp16. OpenVINO's own switch would round the anchors too.

    The device chooses the arithmetic, so nothing is measured on the `batches`.
    """
    exact = geometry(graph)
    for node in graph.get_ordered_ops():
        if node.get_type_name() == "Constant" and node.get_element_type() == openvino.Type.f32:
            readers, values = node.output(0).get_target_inputs(), node.get_data()
            in_geometry = any(reader.get_node().get_friendly_name() in exact for reader in readers)
            if values.size >= 64 and not in_geometry and abs(values).max() < 65504:
                widened = opset13.convert(opset13.constant(values.astype(np.float16)), np.float32)
                for reader in readers:
                    reader.replace_source_output(widened.output(0))
    return graph


def save(graph: openvino.Model, description: Description, path: Path) -> None:
    """Write the graph and its weights, with the description in its metadata."""
    graph.set_rt_info(stored_text(description), METADATA_KEY)
    openvino.save_model(graph, path, compress_to_fp16=False)
