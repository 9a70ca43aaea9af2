"""An exponential moving average of a model's weights."""

import copy

import torch
from torch import Tensor

from anydet.models.base import Model
from anydet.ops.dispatch import is_traced


def _floating(model: Model) -> list[Tensor]:
    """Each tensor once, although layers that are tied list it several times."""
    tensors = dict.fromkeys(model.state_dict(keep_vars=True).values())
    return [tensor.detach() for tensor in tensors if tensor.is_floating_point()]


class WeightAverage:
    """A copy of a model that follows its weights (EMA)."""

    def __init__(self, model: Model, decay: float) -> None:
        self.model = copy.deepcopy(model).eval().requires_grad_(False)
        self.decay = decay

    def tensors(self) -> list[Tensor]:
        """What `move` changes."""
        return _floating(self.model)

    def share(self, step: int) -> float:
        """The weight of step number `step`, counted from 1, in the average."""
        # A short memory at first, or a short run's average would hold mostly its initial values.
        return 1 - min(self.decay, step / (step + 9))

    def update(self, model: Model, step: int) -> None:
        """Move towards `model`, which has just finished that step."""
        first = next(model.parameters())
        share: float | Tensor = self.share(step)
        if is_traced(first):
            # A changing number would become a constant of the graph. A GPU would wait for the copy.
            share = torch.tensor(share).to(first.device)
        self.move(model, share)

    @torch.no_grad()
    def move(self, model: Model, share: float | Tensor) -> None:
        """Go `share` of the way towards `model`."""
        averages = self.tensors()
        changes = torch._foreach_sub(_floating(model), averages)
        torch._foreach_mul_(changes, share)
        torch._foreach_add_(averages, changes)
