"""Box voting (Gidaris and Komodakis, 2015): the candidates that NMS removed refine its picks."""

from anydet.ops.boxes import pairwise_iou
from anydet.ops.precision import without_autocast
from anydet.ops.slots import zero_padding
from anydet.structures import Detections

_NO_VOTE_BELOW = 0.6  # IoU; a vote grows from 0 there, so that rounding cannot make a box jump


def with_voted_boxes(found: Detections, candidates: Detections) -> Detections:
    """Move each of `found` [B, D] to the mean of the `candidates` [B, N] that agree with it."""
    boxes = zero_padding(candidates.boxes, candidates.valid)
    scores = zero_padding(candidates.scores, candidates.valid)
    same_class = found.labels[:, :, None] == candidates.labels[:, None]
    agreement = (pairwise_iou(found.boxes, boxes) - _NO_VOTE_BELOW).clamp(min=0)
    votes = agreement * same_class * scores[:, None]
    with without_autocast(votes.device):
        moved = (votes / votes.sum(2, keepdim=True).clamp(min=1e-12)) @ boxes
    return found._replace(boxes=zero_padding(moved, found.valid))
