"""Losses per slot, in float32. Callers sum and normalise them."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from anydet.bounds import at_least, positive
from anydet.ops.boxes import UNIT_WEIGHTS, BoxWeights, decode_boxes, encode_boxes, generalized_iou
from anydet.ops.slots import parts_for_cpu, zero_padding


@dataclass(frozen=True)
class BoxLossSettings:
    kind: Literal["l1", "huber", "giou"] = "huber"
    delta: float = positive(1 / 9)  # where Huber turns from a parabola into a line of slope 1
    weight: float = at_least(0, 1.0)


def box_loss(
    deltas: Tensor,
    references: Tensor,
    objects: Tensor,
    positives: Tensor,
    settings: BoxLossSettings,
    weights: BoxWeights = UNIT_WEIGHTS,
) -> Tensor:
    """Return the loss [B, N] of moving `references` by `deltas` onto `objects`, all [B, N, 4].

    It is zero where `positives` [B, N] is false.
    """
    # Padding holds empty boxes, whose logarithms would put NaN into the gradient.
    unit = (torch.arange(4, device=deltas.device) // 2).float()
    references = torch.where(positives[..., None], references, unit)
    objects = torch.where(positives[..., None], objects, unit)
    if settings.kind == "giou":
        loss = 1 - generalized_iou(decode_boxes(deltas, references, weights), objects)
    else:
        wanted = encode_boxes(objects, references, weights)
        delta = settings.delta if settings.kind == "huber" else 0.0
        errors = functional.smooth_l1_loss(deltas.float(), wanted, reduction="none", beta=delta)
        loss = errors.sum(-1)
    return settings.weight * zero_padding(loss, positives)


def _if_absent(logits: Tensor, gamma: float) -> Tensor:
    """The cross-entropy of a class that is not there, times sigmoid(logits) ** gamma."""
    cross_entropy = functional.softplus(logits)
    return cross_entropy * torch.exp(gamma * (logits - cross_entropy))


class _AllAbsent(torch.autograd.Function):
    """`_if_absent`, from [N, K] to its sum [N]. Autograd would keep four more copies of [N, K]."""

    @staticmethod
    def forward(context: Any, logits: Tensor, gamma: float) -> Tensor:
        context.save_for_backward(logits)
        context.gamma, context.rows = gamma, max(1, 2**17 // logits.shape[1])
        parts = parts_for_cpu(context.rows, logits)
        return torch.cat([_if_absent(part.float(), gamma).sum(1) for (part,) in parts])

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (logits,), gamma = context.saved_tensors, context.gamma
        result = torch.empty_like(logits)
        for part, factor, place in parts_for_cpu(context.rows, logits, gradient, result):
            x = part.float()
            cross_entropy, chance = functional.softplus(x), x.sigmoid()
            slope = torch.addcmul(chance, 1 - chance, cross_entropy, value=gamma)
            place.copy_(slope * torch.exp(gamma * (x - cross_entropy)) * factor[:, None])
        return result, None


def focal_loss(
    logits: Tensor, labels: Tensor, positives: Tensor, alpha: float, gamma: float
) -> Tensor:
    """Return the sigmoid focal loss [B, A] of `logits` [B, A, K], summed over classes.

    Every class is first scored as absent. Where `positives` [B, A] is true, the term of that one
    class in `labels` [B, A] is then replaced, so no one-hot target is built.
    """
    own = logits.gather(2, labels[..., None])[..., 0].float()
    correction = alpha * _if_absent(-own, gamma) - (1 - alpha) * _if_absent(own, gamma)
    absent = _AllAbsent.apply(logits.flatten(0, 1), gamma).view_as(own)
    return (1 - alpha) * absent + zero_padding(correction, positives)
