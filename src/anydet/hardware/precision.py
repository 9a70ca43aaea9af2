"""Mixed precision on any device type."""

from typing import Literal

import torch
from lightning.pytorch.plugins import MixedPrecision

PrecisionName = Literal["fp32", "bf16", "fp16"]


class AutocastPrecision(MixedPrecision):
    """Lightning's own choice of plugin would autocast on CUDA, whatever the device is."""

    def __init__(self, precision: Literal["bf16", "fp16"], device_type: str) -> None:
        if precision == "bf16":
            super().__init__("bf16-mixed", device_type)
        else:
            super().__init__("16-mixed", device_type, torch.amp.GradScaler(device_type))
