"""From a file's name to the engine that runs it. An export imports no model."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from anydet.base.extras import require_for_exports
from anydet.base.process_state import collector_paused
from anydet.datasets.stored_settings import as_received, data_of, with_data
from anydet.weights.places import model_file
from anydet_runtime.engines import opening
from anydet_runtime.engines.engine import Engine, ExportEngine
from anydet_runtime.errors import UserError
from anydet_runtime.predict import predictor
from anydet_runtime.structures import Limits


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
    """An exported file in its engine, with as many threads as torch has."""
    require_for_exports(f"Running {path.name}", opening.LIBRARIES[path.suffix.lower()])
    engine = opening.open_export(path, device, precision, torch.get_num_threads())
    try:
        engine.description = with_data(engine.description, as_received(data_of(engine.description)))
    except UserError as error:
        raise UserError(f"{path} has damaged metadata ({error}). Export it again.") from error
    return engine


def open_engine(
    path: Path,
    device: str,
    precision: str | None,
    limits: Limits,
    check_classes: Callable[[Sequence[str]], None] | None = None,
) -> Engine:
    """`device` is an accelerator for a checkpoint, a provider for ONNX, or an OpenVINO device.

    `check_classes` gets a checkpoint's class names before its model is built.
    """
    if opening.is_export(path):
        engine = open_export(path, device, precision or "fp32")
        engine.tighten(limits)
        return engine
    with collector_paused():  # this imports Lightning, and then the model's libraries
        from anydet.deploy.checkpoint_engine import CheckpointEngine
        from anydet.weights.checkpoints import load_checkpoint

        checkpoint = load_checkpoint(path).with_limits(limits)
    if check_classes:
        check_classes(checkpoint.classes.names)
    return CheckpointEngine(checkpoint, device.lower(), precision)


class Predictor(predictor.Predictor):
    """A trained model, from a checkpoint, an export, the folder of one, or a published address.

    It takes the arguments of `anydet_runtime.Predictor`. For a checkpoint, `device` is an
    accelerator such as "xpu", and on a GPU `precision` is by default the one of its validation.
    """

    def _open(self, place: str, device: str, precision: str | None) -> Engine:
        return open_engine(model_file(place), device, precision, self._limits)
