"""The tags that say what made a run."""

import platform
from importlib import metadata

import anydet
from anydet.hardware.selection import Hardware

_LIBRARIES = ("torch", "torchvision", "timm", "lightning", "hydra-core", "mlflow", "hotcoco")


def provenance(command: str, hardware: Hardware | None) -> dict[str, str]:
    tags = {"command": command, "version.anydet": anydet.__version__}
    tags["version.python"] = platform.python_version()
    tags |= {f"version.{name}": metadata.version(name) for name in _LIBRARIES}
    if hardware:
        tags |= {"device": hardware.describe(), "precision": hardware.precision}
    return tags
