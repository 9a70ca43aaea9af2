"""Train Mask R-CNN, RetinaNet and image classifiers with one command."""

import os

__version__ = "0.1.0"

# These libraries read their switches on import, which may come through Lightning or timm.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
