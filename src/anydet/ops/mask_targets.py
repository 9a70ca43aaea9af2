"""Cropping RoI mask targets out of small box-relative patches."""

import torch
from torch import Tensor

from anydet.ops.precision import without_autocast


def _coverage(roi: Tensor, box: Tensor, bins: int, pixels: int) -> Tensor:
    """The share of each RoI bin that each patch pixel covers: two [R, 2] -> [R, bins, pixels]."""
    span = (roi - box[:, :1]) * (pixels / (box[:, 1:] - box[:, :1]).clamp(min=1e-6))
    step = ((span[:, 1:] - span[:, :1]) / bins).clamp(min=1e-6)
    lower = (span[:, :1] + torch.arange(bins, device=roi.device) * step)[..., None]
    edges = torch.arange(pixels, device=roi.device)
    overlap = torch.minimum(lower + step[..., None], edges + 1) - torch.maximum(lower, edges)
    return overlap.clamp(min=0) / step[..., None]


@torch.no_grad()
def crop_mask_targets(patches: Tensor, boxes: Tensor, rois: Tensor, bins: int) -> Tensor:
    """Return the share of each bin of `rois` [R, 4] that its object covers, [R, bins, bins].

    `patches` [R, P, P] uint8 span the objects' `boxes` [R, 4]. Averaging by area is separable, so
    the crop is two small matrix products.
    """
    pixels = patches.shape[-1]
    with without_autocast(rois.device):
        across = _coverage(rois[:, 0::2], boxes[:, 0::2], bins, pixels)
        down = _coverage(rois[:, 1::2], boxes[:, 1::2], bins, pixels)
        return (down @ patches.float() @ across.transpose(1, 2) / 255).clamp(max=1)
