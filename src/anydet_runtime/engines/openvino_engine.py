"""Running an OpenVINO IR file."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import openvino

from ..arrays import Arrays
from ..errors import UserError
from .description import METADATA_KEY, parse_description
from .engine import ExportEngine
from .geometry import FP16_TOO_NARROW, Node, geometry_nodes
from .openvino_precision import with_float32_layers

_PRECISIONS = {"fp32": "f32", "bf16": "bf16", "fp16": "f16"}


def geometry(graph: openvino.Model) -> set[str]:
    """The names of the nodes that must stay in float32."""

    def sources(node: Any) -> list[str]:
        return [value.get_node().get_friendly_name() for value in node.input_values()]

    nodes = graph.get_ordered_ops()
    return geometry_nodes(Node(n.get_friendly_name(), n.get_type_name(), sources(n)) for n in nodes)


@cache
def _core() -> openvino.Core:
    """Each installs a signal stack, and freeing them out of order leaves one that is unmapped."""
    return openvino.Core()


def _last_line(error: Exception) -> str:
    """OpenVINO's messages start with its own source files."""
    return str(error).strip().splitlines()[-1][:200].rstrip(".")


def _read(core: openvino.Core, path: Path) -> openvino.Model:
    if not path.with_suffix(".bin").is_file():
        raise UserError(f"{path} has no {path.stem}.bin beside it. Copy both files of the export.")
    try:
        return core.read_model(path)
    except RuntimeError as error:
        raise UserError(
            f"{path} or its .bin is truncated, or is not an OpenVINO model ({_last_line(error)}). "
            "Copy both again, or export again."
        ) from error


class OpenVinoEngine(ExportEngine):
    """An OpenVINO model, compiled for one device."""

    def __init__(self, path: Path, device: str, precision: str, threads: int = 0) -> None:
        core, device = _core(), "CPU" if device == "auto" else device.upper()
        graph = _read(core, path)
        text = (
            graph.get_rt_info(METADATA_KEY).astype(str) if graph.has_rt_info(METADATA_KEY) else None
        )
        self.description = parse_description(text, path)
        # Also within a list such as AUTO:NPU,CPU, where a minus sign leaves a device out.
        if self.description.detects and re.search(r"(^|[:,])\s*NPU", device):
            raise UserError(
                f"{path.name} is a detector, which an NPU cannot run. NPUs compute in fp16, and "
                f"{FP16_TOO_NARROW}. They also need static shapes, which NMS lacks. Use CPU or GPU."
            )
        present = ["CPU"] if device == "CPU" else core.available_devices
        if device not in present and f"{device}.0" not in present:
            raise UserError(
                f"OpenVINO has no device {device} here, only {', '.join(present)}. Choose one of "
                "those, or install the device's driver."
            )
        # Left alone, OpenVINO would pick bf16 or fp16 where it can, and give other answers.
        if precision == "auto":
            precision = "fp16" if device.startswith("NPU") else "fp32"
        if precision not in _PRECISIONS:
            raise UserError(f"precision={precision} is unknown. Use auto, fp32, bf16 or fp16.")
        options: dict[str, Any] = {"INFERENCE_PRECISION_HINT": _PRECISIONS[precision]}
        if device == "CPU":
            options["INFERENCE_NUM_THREADS"] = threads
        if precision != "fp32" and self.description.detects:
            marked = with_float32_layers(path, geometry(graph))
            graph = core.read_model(marked, path.with_suffix(".bin").read_bytes())
        try:
            self._request = core.compile_model(graph, device, options).create_infer_request()
        except RuntimeError as error:
            raise UserError(
                f"OpenVINO cannot run {path} on {device} in {precision}: {_last_line(error)}. "
                "Choose another device or precision."
            ) from error
        version = openvino.__version__.partition("-")[0]
        self.device = f"OpenVINO {version} on {device}, {precision}"

    def run(self, inputs: Arrays) -> Arrays:
        return {port.any_name: value for port, value in self._request.infer(inputs).items()}
