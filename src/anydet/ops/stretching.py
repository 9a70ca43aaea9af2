"""Resizing each image of a padded batch to fill one size, on the device and in an export."""

import torch
from torch import Tensor
from torch.nn import functional


def _sources(lengths: Tensor, count: int, canvas: int) -> Tensor:
    """Where `count` pixels are read from each of `lengths` [B, 1], in `grid_sample`'s unit."""
    centres = (torch.arange(count, device=lengths.device) + 0.5) * (lengths / count)
    return torch.minimum(centres.clamp(min=0.5), lengths - 0.5) * (2 / canvas) - 1


def stretch(pixels: Tensor, sizes: Tensor, size: tuple[int, int]) -> Tensor:
    """Float32 `pixels` [B, C, H, W], whose images cover `sizes` [B, 2] -> [B, C, *size].

    It is bilinear, without antialiasing, and never reads the padding.
    """
    rows = _sources(sizes[:, :1].float(), size[0], pixels.shape[2])
    columns = _sources(sizes[:, 1:].float(), size[1], pixels.shape[3])
    grid = torch.stack(torch.broadcast_tensors(columns[:, None, :], rows[:, :, None]), -1)
    return functional.grid_sample(pixels, grid, align_corners=False)
