"""Running an ONNX file in ONNX Runtime."""

import logging
import threading
from contextlib import nullcontext
from pathlib import Path

import onnxruntime

from ..arrays import Arrays
from ..errors import UserError, first_line
from .description import METADATA_KEY, parse_description
from .engine import ExportEngine
from .geometry import FP16_TOO_NARROW
from .onnx_providers import AUTOMATIC, CPU, DIRECTML, MIGRAPHX, Provider, provider_named
from .onnx_sessions import cpu_session, is_installed, node_counts, provider_session

log = logging.getLogger(__name__)

PADDED_NMS_KEY = "anydet.allows_padded_nms"  # older exports lack it


def _check_precision(path: Path, provider: Provider, precision: str, detects: bool) -> None:
    if precision in ("auto", "fp32"):
        return
    if precision != "fp16" or not provider.fp16_option:
        raise UserError(
            f"{path.name} does not run in {precision} on {provider.title}. Use precision=fp32, "
            "or the checkpoint, or export with fp16=true or format=openvino."
        )
    if detects:
        raise UserError(
            f"In fp16, {provider.title} would round the whole graph, and {FP16_TOO_NARROW}. "
            "Use precision=fp32, or export with fp16=true, which keeps those in float32."
        )


class OnnxEngine(ExportEngine):
    """An ONNX file in ONNX Runtime, on one provider."""

    def __init__(self, path: Path, device: str, precision: str, threads: int = 0) -> None:
        automatic = device.lower() == "auto"
        provider = CPU if automatic else provider_named(device.lower())
        # The CPU comes first, which tells a damaged file from a provider that fails.
        self._session, self._provider = cpu_session(path, threads), CPU
        metadata = self._session.get_modelmeta().custom_metadata_map
        self.description = parse_description(metadata.get(METADATA_KEY), path)
        detects = self.description.detects
        # Such a graph names each tensor's type. A provider's own switch would round the rest too.
        is_half = self.description.weights == "fp16"
        precision = "auto" if is_half and precision == "fp16" else precision
        _check_precision(path, provider, precision, detects)
        if provider is MIGRAPHX and detects and PADDED_NMS_KEY not in metadata:
            raise UserError(
                f"MIGraphX pads the result of NMS with zeros, which {path} would take for "
                "detections. Export it again with this version of anydet."
            )
        if automatic:
            self._take_an_installed_provider(path, threads)
        elif provider is not CPU:
            self._session = provider_session(path, provider, precision == "fp16", threads)
            self._provider = provider
        # DirectML allows one run at a time.
        self._turn = threading.Lock() if self._provider is DIRECTML else nullcontext()
        self.device = self._describe("fp16" if is_half or precision == "fp16" else "fp32")

    def _take_an_installed_provider(self, path: Path, threads: int) -> None:
        for provider in filter(is_installed, AUTOMATIC):
            try:
                self._session = provider_session(path, provider, False, threads)
                self._provider = provider
                return
            except UserError as error:
                log.warning(f"{path.name} does not run on {provider.title}. {error}")

    def _describe(self, precision: str) -> str:
        text = f"ONNX Runtime {onnxruntime.__version__} on {self._provider.title}"
        if self._provider is CPU:
            return text
        if counts := node_counts(self._session):
            text += f" ({counts[self._provider.runtime_name]} of {counts.total()} nodes)"
        return f"{text}, {precision}"

    def run(self, inputs: Arrays) -> Arrays:
        names = [output.name for output in self._session.get_outputs()]
        try:
            with self._turn:
                return dict(zip(names, self._session.run(names, inputs), strict=True))
        except Exception as error:  # its errors share no base class
            if self._provider is CPU:
                raise
            raise UserError(
                f"{self.device} has failed: {first_line(error)}. Set another onnx_provider."
            ) from error
