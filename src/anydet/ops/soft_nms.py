"""Soft-NMS (Bodla et al., 2017) in one step, for the detections that NMS has let through."""

import torch
from torch.nn import functional

from anydet.ops.boxes import pairwise_iou
from anydet.ops.ranking import stable_top
from anydet.ops.slots import select, take
from anydet.structures import Detections

_SIGMA = 0.5  # the paper's


def with_decayed_scores(found: Detections, threshold: float, candidates: int) -> Detections:
    """Lower each score of `found` [B, D] by its largest overlap with a better one of its class.

    `found` is sorted best first, and so is the result, which keeps the scores above `threshold`.
    The slots past the number of `candidates` are empty, and D can be too large to pair them all.
    """
    boxes, labels = found.boxes[:, :candidates], found.labels[:, :candidates]
    slots, ranks = found.valid.shape[1], torch.arange(labels.shape[1], device=labels.device)
    rivals = (ranks[:, None] < ranks) & (labels[:, :, None] == labels[:, None])
    overlap = functional.pad((pairwise_iou(boxes, boxes) * rivals).amax(1), (0, slots - len(ranks)))
    decayed = found._replace(scores=found.scores * torch.exp(-overlap.square() / _SIGMA))
    scores, order = stable_top(decayed.scores, slots)
    return select(decayed, order, take(found.valid, order) & (scores > threshold))
