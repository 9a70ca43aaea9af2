"""From an exported file's name to the engine that runs it. Each imports only its own library."""

from importlib.util import find_spec
from pathlib import Path

from ..errors import UserError
from .engine import ExportEngine

LIBRARIES = {".onnx": "onnxruntime", ".xml": "openvino"}  # by a file's suffix


def is_export(path: Path) -> bool:
    """Whether a file's name is that of an ONNX or an OpenVINO model."""
    return path.suffix.lower() in LIBRARIES


def open_export(
    path: Path, device: str = "auto", precision: str = "auto", threads: int = 0
) -> ExportEngine:
    """An exported file on a provider or an OpenVINO device. 0 `threads` leaves it the choice."""
    if not path.exists():
        raise UserError(f"{path} does not exist. Give the file that anydet export wrote.")
    if not (is_export(path) and path.is_file()):
        raise UserError(f"{path} is no export. Give the model.onnx or model.xml of anydet export.")
    if not find_spec(library := LIBRARIES[path.suffix.lower()]):
        raise UserError(f"Running {path.name} needs `pip install {library}`.")
    if library == "onnxruntime":
        from .onnx_engine import OnnxEngine

        return OnnxEngine(path, device, precision, threads)
    from .openvino_engine import OpenVinoEngine

    return OpenVinoEngine(path, device, precision, threads)
