"""Exact greedy non-maximum suppression on padded batches.

Each function has four routes to one result. A GPU runs our kernel, which reads nothing back. Other
devices run torchvision's, whose output's size depends on the data, or with `fixed_shapes` plain
tensor operations. An export gets `padded_nms`, which becomes the runtime's own operator.
"""

import math

import torch
import torchvision
from torch import Tensor

from anydet.ops.boxes import pairwise_iou
from anydet.ops.slots import select, take, zero_padding
from anydet.ops.triton.checks import kernel_check, trial_boxes
from anydet.ops.triton.operators import suppress
from anydet.structures import Detections

_TILE = 128
# torchvision settles a call's boxes in one thread block, whose 64 threads hold 64 bits each. Past
# that its time is quadratic.
_BOXES_PER_ACCELERATOR_CALL = 4096


@torch.library.custom_op("anydet::padded_nms", mutates_args=())
def padded_nms(boxes: Tensor, scores: Tensor, threshold: float, limit: int) -> Tensor:
    """Return the best survivors [limit] of `boxes` [N, 4], then -1. Negative scores are padding."""
    kept = torchvision.ops.nms(boxes, scores, threshold)
    kept = kept[scores[kept] >= 0][:limit]
    return torch.cat((kept, kept.new_full((limit - len(kept),), -1)))


@padded_nms.register_fake
def _(boxes: Tensor, scores: Tensor, threshold: float, limit: int) -> Tensor:
    return boxes.new_empty(limit, dtype=torch.int64)


@torch.no_grad()
def nms(boxes: Tensor, valid: Tensor, threshold: float, fixed_shapes: bool) -> Tensor:
    """Return which of `boxes` [rows, N, 4] survive, as [rows, N] bool.

    Each row is sorted best first and suppressed on its own. `valid` is [rows, N].
    """
    boxes = zero_padding(boxes, valid)
    if torch.compiler.is_exporting():
        return _suppress_padded(boxes, valid, threshold)
    if has_nms_kernel(boxes.device):
        return _suppress_with_triton(boxes, valid, threshold)
    if fixed_shapes:
        return _suppress_in_tiles(boxes, valid, threshold)
    # The kernel's work is quadratic, which a CPU feels; an accelerator feels each call's wait.
    if boxes.device.type == "cpu":
        return _suppress_row_by_row(boxes, valid, threshold)
    rows_per_call = max(1, _BOXES_PER_ACCELERATOR_CALL // boxes.shape[1])
    calls = zip(boxes.split(rows_per_call), valid.split(rows_per_call), strict=True)
    return torch.cat([_suppress_in_one_call(*call, threshold) for call in calls])


def _suppress_with_triton(boxes: Tensor, valid: Tensor, threshold: float) -> Tensor:
    rows, count = valid.shape
    kept = suppress(boxes, valid.int() - 1, threshold, count)
    marks = valid.new_zeros(rows, count + 1)  # the first column takes the padding
    return marks.scatter(1, kept + 1, True)[:, 1:].contiguous()


def _suppress_row_by_row(boxes: Tensor, valid: Tensor, threshold: float) -> Tensor:
    survivors = torch.zeros_like(valid)
    for row in range(len(boxes)):
        slots = valid[row].nonzero()[:, 0]
        kept = torchvision.ops.nms(boxes[row, slots], -slots.float(), threshold)
        survivors[row, slots[kept]] = True
    return survivors


def _suppress_in_one_call(boxes: Tensor, valid: Tensor, threshold: float) -> Tensor:
    """One call, and one wait, for all rows. Padding stays in, as empty boxes that beat nothing."""
    # Rows move apart on a grid, since a long line would cost float32 its precision.
    rows, side = torch.arange(len(boxes), device=boxes.device), math.isqrt(len(boxes) - 1) + 1
    cell = torch.stack((rows % side, rows // side) * 2, -1)[:, None]
    apart = zero_padding(boxes, valid) + cell * (boxes.max() - boxes.min() + 1)
    ranks = torch.arange(valid.numel(), 0, -1, device=boxes.device, dtype=boxes.dtype)
    kept = torchvision.ops.nms(apart.flatten(0, 1), ranks, threshold)
    return valid & torch.zeros_like(valid).flatten().index_fill_(0, kept, True).view_as(valid)


def _suppress_padded(boxes: Tensor, valid: Tensor, threshold: float) -> Tensor:
    rows, count = valid.shape
    ranks = (valid * torch.arange(count, 0, -1, device=valid.device) - 1).float()
    kept = torch.stack([padded_nms(boxes[n], ranks[n], threshold, count) for n in range(rows)])
    marks = ranks.new_zeros(rows, count + 1)  # the first column takes the padding
    return marks.scatter(1, kept + 1, torch.ones_like(ranks))[:, 1:] > 0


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
    if torch.compiler.is_exporting():
        pick = _pick_padded
    elif has_nms_kernel(candidates.boxes.device):
        pick = _pick_with_triton
    else:
        pick = _pick_one_by_one if fixed_shapes else _pick_image_by_image
    return select(candidates, *pick(candidates, threshold, limit))


def _pick_with_triton(found: Detections, threshold: float, limit: int) -> tuple[Tensor, Tensor]:
    order = found.scores.masked_fill(~found.valid, -1).argsort(descending=True, stable=True)
    labels = found.labels.masked_fill(~found.valid, -1)
    kept = suppress(take(found.boxes, order), take(labels, order), threshold, limit)
    return take(order, kept.clamp(min=0)), kept >= 0


def _pick_image_by_image(found: Detections, threshold: float, limit: int) -> tuple[Tensor, Tensor]:
    indices = found.labels.new_full((len(found.labels), limit), -1)
    images = zip(found.boxes, found.scores, found.labels, found.valid, strict=True)
    for image, (boxes, scores, labels, valid) in enumerate(images):
        slots = valid.nonzero()[:, 0]
        slots = slots[scores[slots].argsort(descending=True, stable=True)]
        rank = -torch.arange(len(slots), device=slots.device).float()  # ties break as below
        kept = torchvision.ops.batched_nms(boxes[slots], rank, labels[slots], threshold)[:limit]
        indices[image, : len(kept)] = slots[kept]
    return indices.clamp(min=0), indices >= 0


def _pick_padded(found: Detections, threshold: float, limit: int) -> tuple[Tensor, Tensor]:
    # Classes move apart on a grid, since a line of a thousand would cost float32 its precision.
    cell = torch.stack((found.labels % 32, found.labels // 32) * 2, -1)
    boxes = zero_padding(found.boxes, found.valid)
    apart = boxes + cell * (boxes.amax((1, 2), keepdim=True) + 1)
    images = zip(apart, found.scores.masked_fill(~found.valid, -1), strict=True)
    indices = torch.stack([padded_nms(*image, threshold, limit) for image in images])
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


@kernel_check("NMS")
def has_nms_kernel(device: torch.device) -> bool:
    """Whether the kernel keeps the plain function's boxes on `device`, in rows of two blocks."""
    boxes, slots = trial_boxes(2, 2100), torch.arange(2 * 2100).view(2, -1)
    found = Detections(boxes, slots * 37 % 101 / 101, slots % 2, (slots % 97 > 0) & (slots < 2200))
    indices, valid = _pick_with_triton(found.map(lambda field: field.to(device)), 0.5, 300)
    expected, real = _pick_image_by_image(found, 0.5, 300)
    return torch.equal(valid.cpu(), real) and torch.equal(indices.cpu()[real], expected[real])
