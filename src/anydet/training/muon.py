"""Muon (Jordan et al., 2024) for the convolutions of a model's heads, beside AdamW for the rest.

Heads start from random weights, and Muon trains those in fewer steps. timm's optimiser of that name
computes in bf16, which many CPUs only emulate, and its AdamW for the other parameters is not fused.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from timm.optim.muon import zeropower_via_newtonschulz
from torch import Tensor, nn

from anydet.models.base import Model
from anydet.ops.cpu.products import fast_products

_MIN_SIDE = 64  # a narrower matrix is an output layer's
_ITERATIONS, _COEFFICIENTS = 5, [(3.4445, -4.775, 2.0315)]
_UPDATE_RMS = 0.4  # in learning rates


def muon_weights(model: Model) -> set[Tensor]:
    """The weights of the hidden convolutions outside the backbone.

    A box head's linear layers are so large that Muon costs them more time than it saves.
    """
    backbone = {p for stage in model.stages() for p in stage}
    outputs = *model.class_layers(), *model.point_layers()
    weights = (
        module.weight
        for name, module in model.named_modules()
        if isinstance(module, nn.Conv2d | nn.ConvTranspose2d) and name not in outputs
    )
    return {
        weight
        for weight in weights
        if weight not in backbone and min(len(weight), weight.numel() // len(weight)) >= _MIN_SIDE
    }


class AdamWWithMuon(torch.optim.AdamW):
    """AdamW, except in the groups whose `muon` is true. Muon's momentum is their first beta."""

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        groups = self.param_groups
        self.param_groups = [group for group in groups if not group.get("muon")]
        try:
            super().step()
        finally:
            self.param_groups = groups
        for group in groups:
            if group.get("muon"):
                self._muon_step(group)
        return loss

    @torch.no_grad()
    def _muon_step(self, group: dict[str, Any]) -> None:
        momentum = group["betas"][0]
        for weight in group["params"]:
            if weight.grad is None:
                continue
            state = self.state[weight]
            if not state:  # AdamW cannot load a state that has no step
                state.update(step=torch.tensor(0.0), exp_avg=torch.zeros_like(weight))
            state["step"] += 1
            average = state["exp_avg"].lerp_(weight.grad, 1 - momentum)
            nesterov = weight.grad.lerp(average, momentum).flatten(1)
            with fast_products(nesterov):
                update = zeropower_via_newtonschulz(
                    nesterov, _ITERATIONS, _COEFFICIENTS, dtype=torch.float32
                )
            rate = group["lr"] * _UPDATE_RMS * math.sqrt(max(update.shape))
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.sub_(update.reshape(weight.shape), alpha=rate)
