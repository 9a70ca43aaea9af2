"""Assigning anchors or proposals to objects, for a whole batch in bounded memory."""

from typing import NamedTuple

import torch
from torch import Tensor

from anydet.ops.boxes import pairwise_iou
from anydet.ops.dispatch import Op

# Overlaps held at once, where a crowded image's whole matrix would take a gigabyte. A CPU takes
# 16 MB for the batch. An accelerator takes 32 MB an image, so a larger batch adds no launches.
_CHUNK_ELEMENTS = 2**22
_ACCELERATOR_ELEMENTS_PER_IMAGE = 2**23


class Matches(NamedTuple):
    """A candidate that is neither positive nor negative is left out of the losses."""

    objects: Tensor  # [B, N] int64, the slot of the object that overlaps most
    positive: Tensor  # [B, N] bool
    negative: Tensor  # [B, N] bool


@torch.no_grad()
def match_boxes(
    objects: Tensor,
    valid: Tensor,
    candidates: Tensor,
    negative_below: float,
    positive_from: float,
    keep_best: bool,
) -> Matches:
    """Match `candidates` [B or 1, N, 4] with `objects` [B, G, 4], whose validity is `valid` [B, G].

    With `keep_best`, the candidates that overlap an object most are positive however low that
    overlap is, so that every object has one.
    """
    best_iou, best_slot, rescued = best_overlaps(objects, valid, candidates, keep_best)
    positive = (best_iou >= positive_from) | rescued
    return Matches(best_slot, positive, (best_iou < negative_below) & ~positive)


@Op
def best_overlaps(
    objects: Tensor, valid: Tensor, candidates: Tensor, keep_best: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Three [B, N]: each candidate's best IoU, that object's slot, and if `keep_best` keeps it."""
    batch, count = objects.shape[0], candidates.shape[1]
    best_iou = objects.new_zeros(batch, count)
    best_slot = torch.zeros_like(best_iou, dtype=torch.int64)
    rescued = torch.zeros_like(best_iou, dtype=torch.bool)
    objects = objects * valid[..., None]  # an empty box overlaps nothing
    on_cpu = objects.device.type == "cpu"
    per_image = _CHUNK_ELEMENTS // batch if on_cpu else _ACCELERATOR_ELEMENTS_PER_IMAGE
    chunk = max(1, per_image // count)
    for start in range(0, objects.shape[1], chunk):
        iou = pairwise_iou(objects[:, start : start + chunk], candidates)
        chunk_iou, chunk_slot = iou.max(1)
        best_slot = torch.where(chunk_iou > best_iou, chunk_slot + start, best_slot)
        best_iou = torch.maximum(best_iou, chunk_iou)
        if keep_best:
            peak = iou.amax(2, keepdim=True)
            rescued |= (iou == peak.masked_fill(peak == 0, -1)).any(1)
    return best_iou, best_slot, rescued
