"""ONNX files, run by ONNX Runtime on the CPU."""

from pathlib import Path
from typing import TYPE_CHECKING

import onnxruntime
import torch

from anydet.deploy.description import METADATA_KEY, Description, parse_description
from anydet.deploy.engine import Arrays, ExportEngine
from anydet.deploy.geometry import Node, geometry_nodes
from anydet.errors import UserError, first_line

if TYPE_CHECKING:  # running a file needs the runtime alone
    from onnx import ModelProto

FILE_NAME = "model.onnx"

onnxruntime.disable_telemetry_events()  # Windows builds do not read the variable


def convert(traced: "ModelProto") -> "ModelProto":
    return traced


def geometry(graph: "ModelProto") -> set[str]:
    makers = {output: node.name for node in graph.graph.node for output in node.output}
    return geometry_nodes(
        Node(node.name, node.op_type, [makers.get(name, name) for name in node.input])
        for node in graph.graph.node
    )


def save(graph: "ModelProto", description: Description, path: Path) -> None:
    graph.ClearField("metadata_props")
    graph.metadata_props.add(key=METADATA_KEY, value=description.to_json())
    path.write_bytes(graph.SerializeToString())


class OnnxEngine(ExportEngine):
    def __init__(self, path: Path, device: str = "auto", precision: str = "auto") -> None:
        if device.lower() not in ("auto", "cpu") or precision not in ("auto", "fp32"):
            raise UserError(
                f"anydet runs {path.name} on the CPU in fp32. For another device or precision, "
                "use the checkpoint, or export with format=openvino."
            )
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = torch.get_num_threads()
        # Spinning threads would take the cores from decoding and drawing.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors share no base class
            raise UserError(
                f"{path} is truncated, or is not an ONNX model ({first_line(error)}). "
                "Copy it again, or export it again."
            ) from error
        metadata = self._session.get_modelmeta().custom_metadata_map
        self.description = parse_description(metadata.get(METADATA_KEY), path)
        self.device = f"ONNX Runtime {onnxruntime.__version__} on the CPU"

    def run(self, inputs: Arrays) -> Arrays:
        names = [output.name for output in self._session.get_outputs()]
        return dict(zip(names, self._session.run(names, inputs), strict=True))
