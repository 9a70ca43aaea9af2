"""The tags that say what made a run."""

import platform
from importlib import metadata

import anydet
from anydet.hardware.selection import Hardware

_LIBRARIES = ("torch", "torchvision", "timm", "lightning", "hydra-core", "mlflow", "hotcoco")


def library_versions() -> dict[str, str]:
    own = {"anydet": anydet.__version__, "python": platform.python_version()}
    return own | {name: metadata.version(name) for name in _LIBRARIES}


def provenance(command: str, hardware: Hardware | None) -> dict[str, str]:
    tags = {f"version.{name}": version for name, version in library_versions().items()}
    tags["command"] = command
    if hardware:
        tags |= {"device": hardware.describe(), "precision": hardware.precision}
    return tags
