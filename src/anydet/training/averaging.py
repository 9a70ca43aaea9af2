"""An exponential moving average of a model's weights."""

import copy

import torch
from torch import Tensor

from anydet.models.base import Model
from anydet.ops.devices import is_traced


def _floating(model: Model) -> list[Tensor]:
    """Each tensor once, although layers that are tied list it several times."""
    tensors = dict.fromkeys(model.state_dict(keep_vars=True).values())
    return [tensor.detach() for tensor in tensors if tensor.is_floating_point()]


class WeightAverage:
    """A copy of a model that follows its weights (EMA)."""

    def __init__(self, model: Model, decay: float) -> None:
        self.model = copy.deepcopy(model).eval().requires_grad_(False)
        self.decay = decay

    @torch.no_grad()
    def update(self, model: Model, step: int) -> None:
        """Move towards `model`, which has just finished step number `step`, counted from 1."""
        # A short memory at first, or a short run's average would hold mostly its initial values.
        decay = min(self.decay, step / (step + 9))
        averages = _floating(self.model)
        weight: float | Tensor = 1 - decay
        if is_traced(averages[0]):
            # A changing number would become a constant of the graph. A GPU would wait for the copy.
            weight = torch.tensor(weight).to(averages[0].device)
        changes = torch._foreach_sub(_floating(model), averages)
        torch._foreach_mul_(changes, weight)
        torch._foreach_add_(averages, changes)
