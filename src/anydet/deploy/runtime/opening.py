"""From a file's name to the engine that runs it. Each kind imports only its own runtime."""

from dataclasses import replace
from pathlib import Path

from anydet.base.extras import require_for_exports
from anydet.base.process_state import collector_paused
from anydet.datasets.stored_settings import as_received
from anydet.deploy.runtime.engine import Engine, ExportEngine
from anydet.structures import Limits
from anydet.weights.folders import is_export as is_export
from anydet_runtime.errors import UserError


def device_for(
    path: Path, accelerator: str, openvino_device: str | None, onnx_provider: str | None
) -> str:
    """Of a command's three keys, return the one that applies to this file."""
    if onnx_provider and path.suffix.lower() != ".onnx":
        raise UserError(f"onnx_provider is for a model.onnx, and not for {path.name}. Drop it.")
    if onnx_provider and accelerator != "auto":
        raise UserError("accelerator and onnx_provider both name the device. Drop one of them.")
    if path.suffix.lower() != ".xml":
        if openvino_device:
            raise UserError("openvino_device is for a model.xml. Use accelerator=, or drop it.")
        return onnx_provider or accelerator
    if accelerator not in ("auto", "cpu"):
        raise UserError(f"{path.name} takes openvino_device=CPU, GPU or NPU. Drop accelerator=.")
    return openvino_device or accelerator


def open_export(path: Path, device: str = "auto", precision: str = "auto") -> ExportEngine:
    """An exported file in its runtime."""
    if not path.is_file():
        raise UserError(f"{path} does not exist. Give the file that anydet export wrote.")
    if path.suffix.lower() == ".onnx":
        require_for_exports(f"Running {path.name}", "onnxruntime")
        from anydet.deploy.runtime.onnx_engine import OnnxEngine

        return OnnxEngine(path, device, precision)
    require_for_exports(f"Running {path.name}", "openvino")
    from anydet.deploy.runtime.openvino_engine import OpenVinoEngine

    return OpenVinoEngine(path, device, precision)


def open_engine(path: Path, device: str, precision: str | None, limits: Limits) -> Engine:
    """`device` is an accelerator for a checkpoint, a provider for ONNX, or an OpenVINO device."""
    if is_export(path):
        engine = open_export(path, device, precision or "fp32")
        own = engine.description
        engine.description = replace(own, data=as_received(own.data))
        engine.tighten(limits)
        return engine
    with collector_paused():  # this imports Lightning, and then the model's libraries
        from anydet.deploy.runtime.checkpoint_engine import CheckpointEngine
        from anydet.weights.checkpoints import load_checkpoint

        checkpoint = load_checkpoint(path).with_limits(limits)
    return CheckpointEngine(checkpoint, device.lower(), precision)
