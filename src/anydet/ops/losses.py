"""Losses per slot, in float32. Callers sum and normalise them."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from anydet.bounds import at_least, positive
from anydet.ops.boxes import UNIT_WEIGHTS, BoxWeights, decode_boxes, encode_boxes, generalized_iou
from anydet.ops.slots import zero_padding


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


def focal_loss(
    logits: Tensor, labels: Tensor, positives: Tensor, alpha: float, gamma: float
) -> Tensor:
    """Return the sigmoid focal loss [B, A] of `logits` [B, A, K], summed over classes.

    Every class is first scored as absent. Where `positives` [B, A] is true, the term of that one
    class in `labels` [B, A] is then replaced, so no one-hot target is built.
    """

    def if_absent(x: Tensor) -> Tensor:
        cross_entropy = functional.softplus(x)
        return cross_entropy * torch.exp(gamma * (x - cross_entropy))  # times sigmoid(x) ** gamma

    logits = logits.float()
    own = logits.gather(2, labels[..., None])[..., 0]
    correction = alpha * if_absent(-own) - (1 - alpha) * if_absent(own)
    return (1 - alpha) * if_absent(logits).sum(2) + zero_padding(correction, positives)
