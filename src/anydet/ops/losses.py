"""The focal loss, in float32 and in little memory."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from anydet.ops.dispatch import Op, split_alike
from anydet.ops.slots import zero_padding

# Logits that the focal loss takes at once: what a CPU's cache holds, and 200 MB on an accelerator.
_CPU_LOGITS, _ACCELERATOR_LOGITS = 2**17, 50_000_000


@Op
def softplus(logits: Tensor) -> Tensor:
    """log(1 + exp(logits))."""
    return functional.softplus(logits)


def _if_absent(logits: Tensor, gamma: float) -> Tensor:
    """The cross-entropy of a class that is not there, times sigmoid(logits) ** gamma."""
    cross_entropy = softplus(logits)
    return cross_entropy * torch.exp(gamma * (logits - cross_entropy))


def _slope_if_absent(logits: Tensor, gamma: float) -> Tensor:
    """The derivative of `_if_absent`."""
    cross_entropy, chance = softplus(logits), logits.sigmoid()
    slope = chance.addcmul_(1 - chance, cross_entropy, value=gamma)
    return slope.mul_(cross_entropy.sub_(logits).mul_(-gamma).exp_())


class _AllAbsent(torch.autograd.Function):
    """From logits [N, K] and labels [N] to the sum of `_if_absent` [N], and the label's logit [N].

    Autograd would keep four more copies of [N, K], and make a second gradient of that size.
    """

    @staticmethod
    def forward(
        context: Any, logits: Tensor, labels: Tensor, gamma: float
    ) -> tuple[Tensor, Tensor]:
        context.save_for_backward(logits, labels)
        at_once = _CPU_LOGITS if logits.device.type == "cpu" else _ACCELERATOR_LOGITS
        context.gamma, context.rows = gamma, max(1, at_once // logits.shape[1])
        parts = split_alike(context.rows, logits)
        absent = torch.cat([_if_absent(part.float(), gamma).sum(1) for (part,) in parts])
        return absent, logits.gather(1, labels[:, None])[:, 0].float()

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor, own_gradient: Tensor) -> tuple[Tensor, None, None]:
        (logits, labels), gamma = context.saved_tensors, context.gamma
        result = torch.empty_like(logits)
        columns = (values[:, None] for values in (gradient, labels, own_gradient))
        for part, place, factor, label, own in split_alike(context.rows, logits, result, *columns):
            place.copy_(
                _slope_if_absent(part.float(), gamma).mul_(factor).scatter_add_(1, label, own)
            )
        return result, None, None


def focal_loss(
    logits: Tensor, labels: Tensor, positives: Tensor, alpha: float, gamma: float
) -> Tensor:
    """Return the sigmoid focal loss [...] of `logits` [..., K], summed over classes.

    Every class is first scored as absent. Where `positives` [...] is true, the term of that one
    class in `labels` [...] is then replaced, so no one-hot target is built.
    """
    if torch.compiler.is_compiling():  # which fuses the one-hot target away
        classes = torch.arange(logits.shape[-1], device=logits.device)
        present = (labels[..., None] == classes) & positives[..., None]
        terms = _if_absent(torch.where(present, -logits, logits).float(), gamma)
        return torch.where(present, alpha * terms, (1 - alpha) * terms).sum(-1)
    flat = _AllAbsent.apply(logits.flatten(0, -2), labels.flatten(), gamma)
    absent, own = (values.view_as(labels) for values in flat)
    correction = alpha * _if_absent(-own, gamma) - (1 - alpha) * _if_absent(own, gamma)
    return (1 - alpha) * absent + zero_padding(correction, positives)
