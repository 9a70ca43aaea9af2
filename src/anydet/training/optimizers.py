"""Optimisers, and the rate that suits a batch size."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

import torch

from anydet.bounds import at_least, between, positive
from anydet.models.base import Model


@dataclass(frozen=True)
class OptimizerSettings:
    kind: Literal["sgd", "adamw"] = "adamw"
    lr: float | None = at_least(0, None)
    base_lr: float = positive(1e-3)  # the rate at `base_batch_size`
    base_batch_size: int = positive(16)
    weight_decay: float = at_least(0, 0.05)
    momentum: float = between(0, 0.999, 0.9)  # AdamW's first beta
    nesterov: bool = False  # sgd
    fused: bool | None = None  # None: wherever it can run

    def peak_rate(self, global_batch: int, adamw_factor: float = 1.0) -> float:
        """SGD's rate follows the batch size, and AdamW's its square root."""
        if self.lr is not None:
            return self.lr
        ratio = global_batch / self.base_batch_size
        return self.base_lr * (ratio if self.kind == "sgd" else adamw_factor * ratio**0.5)


def build_optimizer(
    model: Model,
    settings: OptimizerSettings,
    late: list[torch.nn.Parameter],
    backbone_rate_factor: float,
    fused: bool,
) -> torch.optim.Optimizer:
    """Optimise what takes gradients now, and the `late` parameters that will later.

    A group's `rate_factor` is its share of the scheduled rate. Norms and biases do not decay.
    """
    backbone, waiting = {p for stage in model.stages() for p in stage}, set(late)
    members = defaultdict(list)
    for name, parameter in model.named_parameters():
        if parameter.requires_grad or parameter in waiting:
            # Fused SGD needs a group's parameters to take their first step together.
            key = parameter in backbone, parameter.ndim > 1, parameter in waiting
            members[key].append((name, parameter))
    groups = [
        {
            "params": parameters,
            "rate_factor": backbone_rate_factor if in_backbone else 1.0,
            "weight_decay": settings.weight_decay if decays else 0.0,
        }
        for (in_backbone, decays, _), parameters in sorted(members.items())
    ]
    if settings.kind == "sgd":
        nesterov = settings.nesterov and settings.momentum > 0
        return torch.optim.SGD(
            groups, 0.0, momentum=settings.momentum, nesterov=nesterov, fused=fused or None
        )
    return torch.optim.AdamW(groups, 0.0, (settings.momentum, 0.999), fused=fused or None)
