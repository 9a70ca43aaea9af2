"""Train Mask R-CNN, RetinaNet and image classifiers with one command."""

import os
from typing import TYPE_CHECKING

from anydet.errors import UserError

if TYPE_CHECKING:
    from anydet.deploy.prediction import Prediction
    from anydet.deploy.predictor import Predictor

__version__ = "0.1.0"
__all__ = ["Prediction", "Predictor", "UserError"]

# These libraries read their switches on import, which may come through Lightning or timm.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def __getattr__(name: str) -> type:
    """These two need torch, which `anydet --help` must not wait for."""
    if name not in __all__:
        raise AttributeError(f"module 'anydet' has no attribute {name!r}")
    from anydet.deploy import predictor

    return getattr(predictor, name)
