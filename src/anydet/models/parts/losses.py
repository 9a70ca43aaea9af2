"""The box losses and the class losses. Each gives a loss per slot, which the model sums."""

import inspect
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from anydet.base.bounds import at_least, positive
from anydet.models.parts.registry import Part, PartSettings, check_shape, register_part
from anydet.ops.boxes import UNIT_WEIGHTS, BoxWeights, decode_boxes, encode_boxes, generalized_iou
from anydet.ops.losses import focal_loss
from anydet.ops.slots import zero_padding


@register_part("box_loss", "l1")
def l1(deltas: Tensor, wanted: Tensor) -> Tensor:
    """The absolute errors of the deltas, summed over the four."""
    return huber(deltas, wanted, delta=0.0)


@register_part("box_loss", "huber")
def huber(deltas: Tensor, wanted: Tensor, delta: float) -> Tensor:
    """The smooth L1 loss of Fast R-CNN (Girshick, 2015)."""
    return functional.smooth_l1_loss(deltas, wanted, reduction="none", beta=delta).sum(-1)


@register_part("box_loss", "giou")
def giou(boxes: Tensor, objects: Tensor) -> Tensor:
    """The generalised IoU loss (Rezatofighi et al., 2019)."""
    return 1 - generalized_iou(boxes, objects)


@register_part("class_loss", "cross_entropy")
def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Of a softmax, over the background and the classes."""
    return functional.cross_entropy(logits, labels, reduction="none")


@register_part("class_loss", "focal")
def focal(logits: Tensor, labels: Tensor, focal_alpha: float, focal_gamma: float) -> Tensor:
    """The focal loss (Lin et al., 2017), of a sigmoid for each class."""
    return focal_loss(logits, labels.clamp(min=0), labels >= 0, focal_alpha, focal_gamma)


@dataclass(frozen=True)
class BoxLossSettings(PartSettings):
    """The `model.box_loss.*` keys."""

    kind: str = "huber"
    delta: float = positive(1 / 9)  # where Huber turns from a parabola into a line of slope 1
    weight: float = at_least(0, 1.0)


class BoxLoss:
    """Applies `model.box_loss`.

    A part gets decoded and true boxes, or if its first parameter is named `deltas`, the predicted
    and the true deltas.
    """

    def __init__(self, settings: BoxLossSettings) -> None:
        self._part, self._weight = Part("box_loss", settings), settings.weight
        self._on_deltas = next(iter(inspect.signature(self._part.make).parameters)) == "deltas"

    def __call__(
        self,
        deltas: Tensor,
        references: Tensor,
        objects: Tensor,
        positives: Tensor,
        weights: BoxWeights = UNIT_WEIGHTS,
    ) -> Tensor:
        """The loss [B, N] of moving `references` by `deltas` onto `objects`, all [B, N, 4].

        It is zero where `positives` [B, N] is false.
        """
        # Padding holds empty boxes, whose logarithms would put NaN into the gradient.
        any_box = torch.arange(4, dtype=torch.float32, device=deltas.device)
        references = torch.where(positives[..., None], references, any_box)
        objects = torch.where(positives[..., None], objects, any_box)
        if not self._part.is_built_in:  # it may have no slope there, and 0 times NaN is NaN
            deltas = zero_padding(deltas, positives)
        if self._on_deltas:
            loss = self._part(deltas.float(), encode_boxes(objects, references, weights))
        else:
            loss = self._part(decode_boxes(deltas, references, weights), objects)
        check_shape("box_loss", "a loss for each box", loss, positives.shape)
        loss = zero_padding(loss, positives)
        return loss if self._weight == 1 else self._weight * loss


class ClassLoss:
    """Applies `model.class_loss`."""

    def __init__(self, settings: PartSettings) -> None:
        self._part = Part("class_loss", settings)

    def __call__(self, logits: Tensor, labels: Tensor, **offered: float) -> Tensor:
        """`logits` [B, N, columns] and the true column `labels` [B, N], or -1 -> [B, N]."""
        loss = self._part(logits.flatten(0, 1), labels.flatten(), **offered)
        check_shape("class_loss", "a loss for each row", loss, (labels.numel(),))
        return loss.view_as(labels)
