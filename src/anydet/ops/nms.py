"""Exact greedy non-maximum suppression on padded batches.

The plain functions run torchvision's operator, whose output's size depends on the data. With
`fixed_shapes` they take tensor operations instead, which read nothing back from the device.
"""

import math

import torch
import torchvision
from torch import Tensor

from anydet.ops.boxes import pairwise_iou
from anydet.ops.dispatch import Op
from anydet.ops.slots import select, take, zero_padding
from anydet.structures import Detections

_TILE = 128
# torchvision settles a call's boxes in one thread block, whose 64 threads hold 64 bits each. Past
# that its time is quadratic.
_BOXES_PER_ACCELERATOR_CALL = 4096


@torch.no_grad()
def nms(boxes: Tensor, valid: Tensor, threshold: float, fixed_shapes: bool) -> Tensor:
    """Return which of `boxes` [rows, N, 4] survive, as [rows, N] bool.

    Each row is sorted best first and suppressed on its own. `valid` is [rows, N].
    """
    return survivors(zero_padding(boxes, valid), valid, threshold, fixed_shapes)


@Op
def survivors(boxes: Tensor, valid: Tensor, threshold: float, fixed_shapes: bool) -> Tensor:
    """`nms` of boxes whose padding is zero."""
    if fixed_shapes:
        return _suppress_in_tiles(boxes, valid, threshold)
    rows_per_call = max(1, _BOXES_PER_ACCELERATOR_CALL // boxes.shape[1])
    calls = zip(boxes.split(rows_per_call), valid.split(rows_per_call), strict=True)
    return torch.cat([_suppress_in_one_call(*call, threshold) for call in calls])


def _suppress_in_one_call(boxes: Tensor, valid: Tensor, threshold: float) -> Tensor:
    """One call, and one wait, for all rows. Padding stays in, as empty boxes that beat nothing."""
    # Rows move apart on a grid, since a long line would cost float32 its precision.
    rows, side = torch.arange(len(boxes), device=boxes.device), math.isqrt(len(boxes) - 1) + 1
    cell = torch.stack((rows % side, rows // side) * 2, -1)[:, None]
    apart = zero_padding(boxes, valid) + cell * (boxes.max() - boxes.min() + 1)
    ranks = torch.arange(valid.numel(), 0, -1, device=boxes.device, dtype=boxes.dtype)
    kept = torchvision.ops.nms(apart.flatten(0, 1), ranks, threshold)
    return valid & torch.zeros_like(valid).flatten().index_fill_(0, kept, True).view_as(valid)


def _suppress_in_tiles(boxes: Tensor, valid: Tensor, threshold: float) -> Tensor:
    """Settle one tile box by box, then let its survivors suppress all later boxes at once."""
    alive, settled = valid, []
    for start in range(0, boxes.shape[1], _TILE):
        overlaps = pairwise_iou(boxes[:, start : start + _TILE], boxes[:, start:]) > threshold
        size = overlaps.shape[1]
        spares = ~overlaps[:, :, :size].triu(1)
        tile = alive[:, :size]
        for n in range(size - 1):
            tile = torch.where(tile[:, n : n + 1], tile & spares[:, n], tile)
        settled.append(tile)
        alive = alive[:, size:] & ~(overlaps[:, :, size:] & tile[:, :, None]).any(1)
    return torch.cat(settled, 1)


@torch.no_grad()
def best_detections(
    candidates: Detections, threshold: float, limit: int, fixed_shapes: bool
) -> Detections:
    """Suppress unsorted `candidates` [B, N] within each class, and keep the best `limit`.

    Every field that the candidates have, such as masks, stays with its detection.
    """
    return select(candidates, *best_slots(candidates, threshold, limit, fixed_shapes))


@Op
def best_slots(
    found: Detections, threshold: float, limit: int, fixed_shapes: bool
) -> tuple[Tensor, Tensor]:
    """The slots [B, limit] that `best_detections` keeps, and which of them are real."""
    if fixed_shapes:
        return _pick_one_by_one(found, threshold, limit)
    indices = found.labels.new_full((len(found.labels), limit), -1)
    images = zip(found.boxes, found.scores, found.labels, found.valid, strict=True)
    for image, (boxes, scores, labels, valid) in enumerate(images):
        slots = valid.nonzero()[:, 0]
        slots = slots[scores[slots].argsort(descending=True, stable=True)]
        rank = -torch.arange(len(slots), device=slots.device).float()  # ties break as below
        kept = torchvision.ops.batched_nms(boxes[slots], rank, labels[slots], threshold)[:limit]
        indices[image, : len(kept)] = slots[kept]
    return indices.clamp(min=0), indices >= 0


def _pick_one_by_one(found: Detections, threshold: float, limit: int) -> tuple[Tensor, Tensor]:
    """Take `limit` steps rather than N, which suits a small limit."""
    scores = found.scores.masked_fill(~found.valid, -1)
    indices, valid = [], []
    for _ in range(limit):
        score, best = scores.max(1, keepdim=True)
        indices.append(best)
        valid.append(score >= 0)
        overlaps = pairwise_iou(take(found.boxes, best), found.boxes)[:, 0] > threshold
        beaten = overlaps & (found.labels == take(found.labels, best))
        scores = scores.masked_fill(beaten, -1).scatter(1, best, -1)
    return torch.cat(indices, 1), torch.cat(valid, 1)
