"""RoIAlign over all pyramid levels at once.

An output bin is the mean of 2 x 2 bilinear samples, which is a weighted sum of 16 table rows.
"""

import torch
from torch import Tensor

from anydet.ops.bins import Taps, sum_bins
from anydet.ops.boxes import box_area
from anydet.ops.dispatch import Op
from anydet.ops.feature_table import FeatureTable

_SAMPLES = 2  # per bin and axis
FINEST, COARSEST = 2, 5  # the levels that are pooled; the table starts at the finest


def pyramid_slot(boxes: Tensor) -> Tensor:
    """The level [R] that pools each of `boxes` [R, 4], counted from the finest.

    A 224-pixel box goes to level 4, and each doubling moves it one level (FPN, equation 1).
    """
    level = torch.floor(4 + torch.log2(box_area(boxes).sqrt() / 224) + 1e-6)
    return level.clamp(FINEST, COARSEST).long() - FINEST


def _taps(start: Tensor, side: Tensor, cells: Tensor, bins: int) -> tuple[Tensor, Tensor]:
    """One axis of the gather: three [R] tensors give cell indices and weights, [R, bins, 4]."""
    steps = torch.arange(bins * _SAMPLES, device=start.device) + 0.5
    points = start[:, None] + steps * (side / (bins * _SAMPLES))[:, None]
    last = (cells - 1)[:, None]
    on_map = (points >= -1) & (points <= last + 1)
    points = torch.minimum(points.clamp(min=0), last)
    low = points.long()
    share = points - low
    indices = torch.stack((low, torch.minimum(low + 1, last)), -1)
    weights = torch.stack((1 - share, share), -1) * (on_map / _SAMPLES)[..., None]
    return indices.view(-1, bins, 2 * _SAMPLES), weights.view(-1, bins, 2 * _SAMPLES)


@Op
def roi_align(
    table: FeatureTable, boxes: Tensor, images: Tensor, bins: int, aligned: bool
) -> Tensor:
    """Pool finite `boxes` [R, 4] of `images` [R] into [R, C, bins, bins].

    `aligned` removes the half-cell offset that torchvision's weights were trained with.
    """
    slot = pyramid_slot(boxes)
    scaled = boxes * (table.scales[slot] / 2**FINEST)[:, None] - (0.5 if aligned else 0.0)
    sides = scaled[:, 2:] - scaled[:, :2]
    if not aligned:
        sides = sides.clamp(min=1)
    height, width = table.heights[slot], table.widths[slot]
    x, x_weights = _taps(scaled[:, 0], sides[:, 0], width, bins)
    y, y_weights = _taps(scaled[:, 1], sides[:, 1], height, bins)
    y = (table.starts[slot] + images * height * width)[:, None, None] + y * width[:, None, None]
    pooled = sum_bins(table.rows, Taps(y, y_weights, x, x_weights))
    return pooled.view(boxes.shape[0], bins, bins, -1).permute(0, 3, 1, 2)
