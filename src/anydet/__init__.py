"""Train, score and export detectors, instance segmenters and classifiers."""

import os
import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

# A script in an export's folder would get that export's copy of the runtime, of any version.
sys.path.insert(0, str(Path(__file__).parents[1]))
from anydet_runtime.errors import UserError

sys.path.pop(0)

from anydet.api import compare, evaluate, export, inspect, label, predict, review, train
from anydet.base.version import __version__ as __version__
from anydet.results import (
    CompareResult,
    EvaluateResult,
    ExportResult,
    InspectResult,
    LabelResult,
    PredictResult,
    ReviewResult,
    TrainResult,
)

if TYPE_CHECKING:
    from anydet.base.bounds import at_least, between, fraction, positive
    from anydet.datasets.formats import LabelFormat, Reading, register_format
    from anydet.datasets.sources.torch_dataset import register_dataset
    from anydet.datasets.tree import Source, Tree
    from anydet.deploy.opening import Predictor
    from anydet.models.base import ClassRows, DetectorSettings, Model, ModelContext, ModelSettings
    from anydet.models.fasterrcnn import FasterRcnn
    from anydet.models.keypointrcnn import KeypointRcnn
    from anydet.models.maskrcnn import MaskRcnn
    from anydet.models.parts.registry import register_part
    from anydet.models.registry import register_model
    from anydet.models.retinanet import RetinaNet
    from anydet.ops.counts import global_count
    from anydet.ops.nms import best_detections
    from anydet.structures import ClassificationBatch, DetectionBatch, Detections, Targets
    from anydet_runtime.predict.prediction import Prediction

__all__ = [
    "ClassRows",
    "ClassificationBatch",
    "CompareResult",
    "DetectionBatch",
    "Detections",
    "DetectorSettings",
    "EvaluateResult",
    "ExportResult",
    "FasterRcnn",
    "InspectResult",
    "KeypointRcnn",
    "LabelFormat",
    "LabelResult",
    "MaskRcnn",
    "Model",
    "ModelContext",
    "ModelSettings",
    "PredictResult",
    "Prediction",
    "Predictor",
    "Reading",
    "RetinaNet",
    "ReviewResult",
    "Source",
    "Targets",
    "TrainResult",
    "Tree",
    "UserError",
    "at_least",
    "best_detections",
    "between",
    "compare",
    "evaluate",
    "export",
    "fraction",
    "global_count",
    "inspect",
    "label",
    "positive",
    "predict",
    "register_dataset",
    "register_format",
    "register_model",
    "register_part",
    "review",
    "train",
]

# Most of these need torch, which `anydet --help` must not wait for.
_IMPORTED_AT_FIRST_USE = {
    "anydet_runtime.predict.prediction": ("Prediction",),
    ".deploy.opening": ("Predictor",),
    ".models.base": ("ClassRows", "DetectorSettings", "Model", "ModelContext", "ModelSettings"),
    ".models.fasterrcnn": ("FasterRcnn",),
    ".models.keypointrcnn": ("KeypointRcnn",),
    ".models.maskrcnn": ("MaskRcnn",),
    ".models.retinanet": ("RetinaNet",),
    ".models.registry": ("register_model",),
    ".models.parts.registry": ("register_part",),
    ".structures": ("ClassificationBatch", "DetectionBatch", "Detections", "Targets"),
    ".ops.nms": ("best_detections",),
    ".ops.counts": ("global_count",),
    ".base.bounds": ("at_least", "between", "fraction", "positive"),
    ".datasets.formats": ("LabelFormat", "Reading", "register_format"),
    ".datasets.tree": ("Source", "Tree"),
    ".datasets.sources.torch_dataset": ("register_dataset",),
}

# These libraries read their switches on import, which may come through Lightning or timm.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("WANDB_ERROR_REPORTING", "false")


def __getattr__(name: str) -> Any:
    for module, names in _IMPORTED_AT_FIRST_USE.items():
        if name in names:
            return getattr(import_module(module, __name__), name)
    raise AttributeError(f"module 'anydet' has no attribute {name!r}")
