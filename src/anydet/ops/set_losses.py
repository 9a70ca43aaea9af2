"""The matching costs and the losses of detectors that predict a set of Q queries.

Boxes here are relative: (centre x, centre y, width, height), as shares of their image's size.
"""

import torch
from torch import Tensor
from torch.nn import functional

from anydet.ops.boxes import generalized_iou, pairwise_iou
from anydet.ops.hungarian import Matches

# RF-DETR and D-FINE weigh these alike, in the matching and in the loss.
L1_WEIGHT, GIOU_WEIGHT = 5.0, 2.0
_CLASS_COST, _FOCAL_ALPHA = 2.0, 0.25
_AS_PIXELS = 1024  # the overlaps guard their divisions with a margin that suits pixels


def relative_boxes(boxes: Tensor, sizes: Tensor) -> Tensor:
    """Corners in pixels [B, N, 4] -> relative boxes, for images of `sizes` [B, 2]."""
    first, second = (boxes / sizes.flip(1).repeat(1, 2)[:, None]).chunk(2, -1)
    return torch.cat(((first + second) / 2, second - first), -1)


def corners(boxes: Tensor) -> Tensor:
    """Relative boxes [..., 4] -> (x1, y1, x2, y2) in the same unit. A negative side becomes 0."""
    centres, halves = boxes[..., :2], boxes[..., 2:].clamp(min=0) / 2
    return torch.cat((centres - halves, centres + halves), -1)


@torch.no_grad()
def paired_iou(first: Tensor, second: Tensor) -> Tensor:
    """Two [N, 4] of relative boxes -> [N], without gradients."""
    return pairwise_iou(corners(first)[:, None], corners(second)[:, None])[:, 0, 0]


def _giou(first: Tensor, second: Tensor) -> Tensor:
    return generalized_iou(corners(first) * _AS_PIXELS, corners(second) * _AS_PIXELS)


@torch.no_grad()
def matching_costs(logits: Tensor, boxes: Tensor, labels: Tensor, wanted: Tensor) -> Tensor:
    """The focal, L1 and GIoU cost [B, Q, G] of giving each object to each query.

    The queries have `logits` [B, Q, K] and `boxes` [B, Q, 4]. The objects have `labels` [B, G] and
    the boxes `wanted` [B, G, 4].
    """
    logits = logits.gather(2, labels[:, None].expand(-1, logits.shape[1], -1))
    probability = logits.sigmoid()
    as_object = _FOCAL_ALPHA * (1 - probability) ** 2 * -functional.logsigmoid(logits)
    as_background = (1 - _FOCAL_ALPHA) * probability**2 * -functional.logsigmoid(-logits)
    boxes, wanted = boxes[:, :, None], wanted[:, None]
    return (
        _CLASS_COST * (as_object - as_background)
        + L1_WEIGHT * (boxes - wanted).abs().sum(-1)
        - GIOU_WEIGHT * _giou(boxes, wanted)
    )


def box_losses(boxes: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """The weighted sums of the L1 and the GIoU loss, over two [N, 4] of matched boxes."""
    return L1_WEIGHT * (boxes - wanted).abs().sum(), GIOU_WEIGHT * (1 - _giou(boxes, wanted)).sum()


def iou_aware_loss(logits: Tensor, matches: Matches, labels: Tensor, ious: Tensor) -> Tensor:
    """The summed IoU-aware cross-entropy of Align-DETR (Cai et al., 2023), which RF-DETR uses.

    `logits` are float32 [B, Q, K]. The `matches` have `labels` [N] and overlaps `ious` [N]. A match
    learns a blend of its score and its overlap. The rest learn 0, weighted by their squared score.
    """
    places, probability = (matches.images, matches.queries, labels), logits.sigmoid()
    wanted = (probability[places].detach() ** 0.25 * ious**0.75).clamp(min=0.01)
    background_weights = probability.square().index_put(places, 1 - wanted)
    as_background = (background_weights * functional.logsigmoid(-logits)).sum()
    return -as_background - (wanted * functional.logsigmoid(logits[places])).sum()
