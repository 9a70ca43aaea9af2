"""A feature pyramid packed into one map, so that an export needs one standard RoIAlign."""

from itertools import accumulate
from typing import NamedTuple

import torch
import torchvision
from torch import Tensor
from torch.nn import functional

from anydet.ops.roi_align import COARSEST, FINEST, pyramid_slot

_MARGIN = 2  # cells of repeated edge, which stand in for RoIAlign's clamping


class PackedLevels(NamedTuple):
    """The finest level, and below it the others side by side."""

    cells: Tensor  # [B, C, h, w]
    places: Tensor  # [levels, 5] float32: left, top, width, height, and 1, 1/2, 1/4, ...


def pack_levels(levels: list[Tensor]) -> PackedLevels:
    """Pack those of `levels` [B, C, h, w], finest first, that RoIs are pooled from."""
    levels = levels[: COARSEST - FINEST + 1]
    first, *others = (functional.pad(level, (_MARGIN,) * 4, mode="replicate") for level in levels)
    tallest = others[0].shape[2]
    strip = torch.cat([functional.pad(x, (0, 0, 0, tallest - x.shape[2])) for x in others], 3)
    width = max(first.shape[3], strip.shape[3])
    cells = torch.cat([functional.pad(x, (0, width - x.shape[3])) for x in (first, strip)], 2)
    lefts = accumulate((x.shape[3] for x in others[:-1]), initial=0)
    corners = [(0, 0), *((left, first.shape[2]) for left in lefts)]
    places = tuple(
        (left + _MARGIN, top + _MARGIN, level.shape[3], level.shape[2], 0.5**n)
        for n, ((left, top), level) in enumerate(zip(corners, levels, strict=True))
    )
    return PackedLevels(cells, torch.tensor(places, device=cells.device))


def pool_packed(
    packed: PackedLevels, boxes: Tensor, images: Tensor, bins: int, aligned: bool
) -> Tensor:
    """`roi_align` of `boxes` [R, 4] that lie on the canvas."""
    place, boxes = packed.places[pyramid_slot(boxes)], boxes / 2**FINEST
    start, end = boxes[:, :2] * place[:, 4:], boxes[:, 2:] * place[:, 4:]
    if not aligned:
        end = torch.maximum(end, start + 1)
    corner = place[:, :2] + (0.0 if aligned else 0.5)
    rois = torch.cat((images[:, None].float(), start + corner, end + corner), 1)
    pooled = torchvision.ops.roi_align(packed.cells, rois, bins, 1.0, 2, aligned=True)
    if aligned:
        return pooled
    # A sliver that was widened to one cell may leave its level, where RoIAlign samples zeros.
    steps = (torch.arange(2 * bins, device=boxes.device) + 0.5) / (2 * bins)
    on_map = start[..., None] + steps * (end - start)[..., None] <= place[:, 2:4, None]
    share = on_map.float().view(-1, 2, bins, 2).mean(3)
    return pooled * (share[:, 1, :, None] * share[:, 0, None, :])[:, None]
