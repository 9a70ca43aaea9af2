"""Matching costs and losses of whole-image masks, on sampled points (Cheng et al., 2022).

A point is (x, y), as shares of its image's size. S is the number of points.
"""

import torch
from torch import Tensor
from torch.nn import functional

_CELLS_PER_POINT = 16
_OVERSAMPLING, _UNCERTAIN_SHARE = 3, 0.75


def point_count(height: int, width: int) -> int:
    """How many points stand in for a mask of this size."""
    return max(1, height * width // _CELLS_PER_POINT)


def sample_maps(maps: Tensor, points: Tensor) -> Tensor:
    """Bilinear samples of float32 `maps` [N, C, h, w] at `points` [N, S, 2], as [N, C, S]."""
    grid = 2 * points[:, :, None] - 1
    return functional.grid_sample(maps, grid, padding_mode="border", align_corners=False)[..., 0]


def sample_patches(patches: Tensor, slots: Tensor, boxes: Tensor, points: Tensor) -> Tensor:
    """What N objects' masks hold at `points` [N, S, 2], as [N, S] from 0 to 1.

    Object n has the uint8 patch `patches[slots[n]]` [P, P], which spans `boxes[n]`: corners, in
    the points' unit. No mask is ever drawn at its image's size.
    """
    side, start = patches.shape[-1], boxes[:, None, :2]
    within = (points - start) / (boxes[:, None, 2:] - start).clamp(min=1e-9)
    inside = ((within >= 0) & (within < 1)).all(-1)
    columns, rows = (within * side).clamp(0, side - 1).long().unbind(-1)
    return patches[slots[:, None], rows, columns] * inside / 255


def mask_costs(logits: Tensor, wanted: Tensor) -> Tensor:
    """Cross-entropy plus Dice [B, Q, G], of `logits` [B, Q, S] and the masks `wanted` [B, G, S]."""
    as_background = -functional.logsigmoid(-logits).sum(-1, keepdim=True)
    entropy = (as_background - logits @ wanted.mT) / logits.shape[-1]
    probability = logits.sigmoid()
    areas = probability.sum(-1)[:, :, None] + wanted.sum(-1)[:, None]
    return entropy + 1 - (2 * probability @ wanted.mT + 1) / (areas + 1)


@torch.no_grad()
def uncertain_points(masks: Tensor) -> Tensor:
    """Random points [N, S, 2], most of them where the logits `masks` [N, h, w] are nearest 0."""
    number, height, width = masks.shape
    count = max(height, point_count(height, width))
    candidates = torch.rand(number, _OVERSAMPLING * count, 2, device=masks.device)
    doubt = -sample_maps(masks[:, None], candidates)[:, 0].abs()
    chosen = doubt.topk(int(_UNCERTAIN_SHARE * count)).indices
    uniform = torch.rand(number, count - chosen.shape[1], 2, device=masks.device)
    return torch.cat((candidates.gather(1, chosen[..., None].expand(-1, -1, 2)), uniform), 1)


def mask_losses(logits: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """The cross-entropy and the Dice loss [N] of `logits` [N, S], for the masks `wanted` [N, S]."""
    entropy = functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
    probability = logits.sigmoid()
    areas = probability.sum(-1) + wanted.sum(-1)
    return entropy.mean(-1), 1 - (2 * (probability * wanted).sum(-1) + 1) / (areas + 1)
