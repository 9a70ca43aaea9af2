"""What an export needs to run without anydet: its description, the runtime, and requirements."""

import shutil
from dataclasses import replace
from pathlib import Path

import anydet_runtime
from anydet.base.version import __version__
from anydet.datasets.stored_settings import data_of, storable
from anydet_runtime.engines.description import Description

_ALWAYS = ["numpy>=2", "pillow>=11.3"]
_ENGINES = {
    ".onnx": ["onnxruntime>=1.22"],
    ".xml": ["openvino>=2026.4", "openvino-telemetry>=2026.5"],
}
_FOR_DEEP_PIXELS = ["imagecodecs>=2026.3.6"]  # Pillow reads such images only in part
_FOR_VIDEOS = ["av>=18,<19", "trackers>=2.6.1,<2.7"]


def stored_text(description: Description) -> str:
    """The description as an exported file carries it, without secrets."""
    return replace(description, data=storable(data_of(description))).to_json(__version__)


def add_runtime(model: Path, description: Description) -> None:
    """Put a copy of `anydet_runtime` beside an exported file, with its lists of requirements."""
    package = Path(anydet_runtime.__file__).parent
    for source in package.rglob("*.py"):
        copy = model.parent / source.relative_to(package.parent)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, copy)  # without the modes of a read-only install
    needed = _ALWAYS + _ENGINES[model.suffix] + _FOR_DEEP_PIXELS * any(description.pixel_values)
    lists = {"requirements.txt": needed, "requirements-video.txt": needed + _FOR_VIDEOS}
    for name, lines in lists.items():
        model.with_name(name).write_text("\n".join(lines) + "\n", "utf-8")
