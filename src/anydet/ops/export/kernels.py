"""What an export traces in place of the plain functions."""

import torch
import torchvision
from torch import Tensor
from torch.nn import functional

from anydet.ops.export.packed_levels import pack_levels, pool_packed
from anydet.ops.feature_table import feature_table
from anydet.ops.nms import best_slots, survivors
from anydet.ops.ranking import stable_top
from anydet.ops.roi_align import roi_align
from anydet.ops.slots import occupied_slots, take, zero_padding
from anydet.structures import Detections

# These two hand each other a table of their own kind.
feature_table.kernel("export")(pack_levels)  # type: ignore[arg-type]
roi_align.kernel("export")(pool_packed)  # type: ignore[arg-type]


@torch.library.custom_op("anydet::padded_nms", mutates_args=())
def padded_nms(boxes: Tensor, scores: Tensor, threshold: float, limit: int) -> Tensor:
    """Return the best survivors [limit] of `boxes` [N, 4], then -1. Negative scores are padding.

    It becomes the runtime's own operator.
    """
    kept = torchvision.ops.nms(boxes, scores, threshold)
    kept = kept[scores[kept] >= 0][:limit]
    return torch.cat((kept, kept.new_full((limit - len(kept),), -1)))


@padded_nms.register_fake
def _(boxes: Tensor, scores: Tensor, threshold: float, limit: int) -> Tensor:
    return boxes.new_empty(limit, dtype=torch.int64)


@survivors.kernel("export")
def _suppress_padded(boxes: Tensor, valid: Tensor, threshold: float, fixed_shapes: bool) -> Tensor:
    rows, count = valid.shape
    ranks = (valid * torch.arange(count, 0, -1, device=valid.device) - 1).float()
    kept = torch.stack([padded_nms(boxes[n], ranks[n], threshold, count) for n in range(rows)])
    marks = ranks.new_zeros(rows, count + 1)  # the first column takes the padding
    return marks.scatter(1, kept + 1, torch.ones_like(ranks))[:, 1:] > 0


@best_slots.kernel("export")
def _pick_padded(
    found: Detections, threshold: float, limit: int, fixed_shapes: bool
) -> tuple[Tensor, Tensor]:
    # Classes move apart on a grid, since a line of a thousand would cost float32 its precision.
    cell = torch.stack((found.labels % 32, found.labels // 32) * 2, -1)
    boxes = zero_padding(found.boxes, found.valid)
    apart = boxes + cell * (boxes.amax((1, 2), keepdim=True) + 1)
    images = zip(apart, found.scores.masked_fill(~found.valid, -1), strict=True)
    indices = torch.stack([padded_nms(*image, threshold, limit) for image in images])
    return indices.clamp(min=0), indices >= 0


@occupied_slots.kernel("export")
def _nonzero_slots(valid: Tensor, fixed_shapes: bool, training: bool = False) -> Tensor:
    every = torch.arange(valid.numel(), device=valid.device)
    if fixed_shapes:
        return every
    # Never fewer than two, because the tracer treats a size of one as a case of its own.
    slots = (valid.flatten() | (every < 2)).nonzero()[:, 0]
    torch._check(slots.shape[0] >= min(2, len(every)))
    return slots


@stable_top.kernel("export")
def _from_unstable_tops(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """OpenVINO's top-k breaks ties its own way, and its stable one is 400 times slower.

    So both the choice and the order are made on whole-number keys that have no ties.
    """
    total = values.shape[1]
    cut = values.topk(count).values[:, -1:]
    earliness = torch.arange(total, 0, -1, device=values.device)
    chosen = ((values > cut).float() * total + (values >= cut).float() * earliness).topk(count)[1]
    top, places = take(values, chosen).topk(count)
    levels = functional.pad((top[:, 1:] != top[:, :-1]).float(), (1, 0)).cumsum(1)
    order = (-levels * count - places).topk(count).indices
    return top, take(chosen, take(places, order))
