"""Mixed precision on any device type."""

from collections.abc import Callable
from typing import Any, Literal

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.plugins import MixedPrecision, Precision

PrecisionName = Literal["fp32", "bf16", "fp16"]


class UpdateAfterBackward(Precision):
    """Runs the backward pass, then steps, where Lightning hands the optimiser a closure.

    An optimiser with master weights, such as IPEX's, copies the gradients before it calls a
    closure. It would find none, and silently learn nothing.
    """

    def after_backward_passes(self, optimizer: Any) -> None:
        """A hook between a step's last backward pass and its update."""

    def optimizer_step(  # type: ignore[override]
        self, optimizer: Any, model: LightningModule, closure: Callable[[], Any], **kwargs: Any
    ) -> Any:
        if getattr(self, "scaler", None) or isinstance(optimizer, torch.optim.LBFGS):
            return super().optimizer_step(optimizer, model, closure, **kwargs)
        loss = closure()
        self.after_backward_passes(optimizer)
        self._after_closure(model, optimizer)  # hooks and clipping
        optimizer.step(**kwargs)
        return loss


class AutocastPrecision(UpdateAfterBackward, MixedPrecision):
    """Lightning's own choice of plugin would autocast on CUDA, whatever the device is."""

    def __init__(self, precision: Literal["bf16", "fp16"], device_type: str) -> None:
        if precision == "bf16":
            super().__init__("bf16-mixed", device_type)
        else:
            super().__init__("16-mixed", device_type, torch.amp.GradScaler(device_type))
