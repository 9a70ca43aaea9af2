"""Box geometry. Everything is float32: bf16 resolves only 4 to 8 pixels above 512."""

import math

import torch
from torch import Tensor

BoxWeights = tuple[float, float, float, float]
UNIT_WEIGHTS: BoxWeights = (1.0, 1.0, 1.0, 1.0)

# Keeps exp() finite. Published weights were trained with this value.
_MAX_LOG_SCALE = math.log(1000.0 / 16)


def box_area(boxes: Tensor) -> Tensor:
    """[..., 4] -> [...]."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def pairwise_iou(first: Tensor, second: Tensor) -> Tensor:
    """[..., N, 4] and [..., n, 4] -> [..., N, n], without gradients. Empty boxes give 0."""
    # One contiguous plane per coordinate lets the large operations vectorise.
    ax1, ay1, ax2, ay2 = first.movedim(-1, 0).contiguous()[..., :, None].unbind(0)
    bx1, by1, bx2, by2 = second.movedim(-1, 0).contiguous()[..., None, :].unbind(0)
    overlap = torch.minimum(ax2, bx2).sub_(torch.maximum(ax1, bx1)).clamp_(min=0)
    overlap.mul_(torch.minimum(ay2, by2).sub_(torch.maximum(ay1, by1)).clamp_(min=0))
    union = (box_area(first)[..., :, None] + box_area(second)[..., None, :]).sub_(overlap)
    return overlap.div_(union.clamp_(min=1e-12))


def generalized_iou(first: Tensor, second: Tensor) -> Tensor:
    """Two [..., 4] -> [...]. torchvision's version indexes by a mask, which reads the host."""
    lower, higher = torch.minimum(first, second), torch.maximum(first, second)
    overlap = box_area(torch.cat((higher[..., :2], lower[..., 2:].maximum(higher[..., :2])), -1))
    hull = box_area(torch.cat((lower[..., :2], higher[..., 2:]), -1))
    union = box_area(first) + box_area(second) - overlap
    return overlap / (union + 1e-7) - (hull - union) / (hull + 1e-7)


def clip_boxes(boxes: Tensor, sizes: Tensor) -> Tensor:
    """Clip `boxes` [B, N, 4] to the images' heights and widths, `sizes` [B, 2]."""
    limits = sizes.flip(1).repeat(1, 2).float()[:, None]
    return torch.minimum(boxes.clamp(min=0), limits)


def has_sides(boxes: Tensor, minimum: float) -> Tensor:
    """[..., 4] -> [...] bool: both sides reach `minimum`. False for NaN."""
    return (boxes[..., 2:] - boxes[..., :2] >= minimum).all(-1)


def _centres_and_sides(boxes: Tensor) -> tuple[Tensor, ...]:
    x1, y1, x2, y2 = boxes.unbind(-1)
    width, height = x2 - x1, y2 - y1
    return x1 + 0.5 * width, y1 + 0.5 * height, width, height


def encode_boxes(boxes: Tensor, references: Tensor, weights: BoxWeights = UNIT_WEIGHTS) -> Tensor:
    """Return the deltas [..., 4] that move `references` [..., 4] onto `boxes` [..., 4]."""
    x, y, width, height = _centres_and_sides(boxes)
    ref_x, ref_y, ref_width, ref_height = _centres_and_sides(references)
    deltas = (
        weights[0] * (x - ref_x) / ref_width,
        weights[1] * (y - ref_y) / ref_height,
        weights[2] * torch.log(width / ref_width),
        weights[3] * torch.log(height / ref_height),
    )
    return torch.stack(deltas, -1)


def decode_boxes(deltas: Tensor, references: Tensor, weights: BoxWeights = UNIT_WEIGHTS) -> Tensor:
    """Apply `deltas` [..., 4], of any float type, to `references` [..., 4]."""
    ref_x, ref_y, ref_width, ref_height = _centres_and_sides(references)
    dx, dy, dw, dh = deltas.float().unbind(-1)
    x, y = dx / weights[0] * ref_width + ref_x, dy / weights[1] * ref_height + ref_y
    half_width = 0.5 * (dw / weights[2]).clamp(max=_MAX_LOG_SCALE).exp() * ref_width
    half_height = 0.5 * (dh / weights[3]).clamp(max=_MAX_LOG_SCALE).exp() * ref_height
    return torch.stack((x - half_width, y - half_height, x + half_width, y + half_height), -1)
