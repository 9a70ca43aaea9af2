"""A Lightning callback with state, which a resumed run gets back."""

from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer


class LargestGradient(Callback):
    """Logs the largest norm that the gradients have had, before clipping."""

    def __init__(self, name: str = "train/largest_gradient") -> None:
        self.name, self.largest = name, torch.tensor(0.0)

    def on_before_optimizer_step(
        self, trainer: Trainer, pl_module: LightningModule, optimizer: Any
    ) -> None:
        gradients = [p.grad for p in pl_module.parameters() if p.grad is not None]
        norm = torch.nn.utils.get_total_norm(gradients)
        self.largest = norm.maximum(self.largest.to(norm.device))
        pl_module.log(self.name, self.largest)

    def state_dict(self) -> dict[str, Any]:
        return {"largest": self.largest}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.largest = state_dict["largest"]
