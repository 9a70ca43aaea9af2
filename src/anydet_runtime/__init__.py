"""Run an exported anydet model with NumPy, Pillow and its engine, and without torch.

`python -m anydet_runtime --help` is the command, and `Predictor` the same from Python.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import UserError

if TYPE_CHECKING:
    from .predict.predictor import Predictor

__all__ = ["Predictor", "UserError"]

# The engines read their switches on import.
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def __getattr__(name: str) -> Any:
    if name == "Predictor":  # it needs NumPy, which `anydet --help` must not wait for
        return import_module(".predict.predictor", __name__).Predictor
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
