"""Gradient clipping. Lightning's own refuses fused optimisers, even where nothing is scaled."""

from dataclasses import dataclass

from torch import nn


@dataclass(frozen=True)
class Clipping:
    """The Trainer's `gradient_clip_val` and `gradient_clip_algorithm`."""

    limit: float | None = None
    algorithm: str | None = None

    def apply(self, model: nn.Module) -> None:
        """Clip a model's gradients in place."""
        if self.limit:
            by_value = self.algorithm == "value"
            clip = nn.utils.clip_grad_value_ if by_value else nn.utils.clip_grad_norm_
            clip(model.parameters(), self.limit)
