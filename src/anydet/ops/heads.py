"""The steps of detectors' heads that a kernel can shorten. Each plain form just runs the layers."""

from collections.abc import Callable
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor, nn

from anydet.ops.dispatch import Op


@runtime_checkable
class ReluStack(Protocol):
    """A module that can list its layers."""

    def stacked_layers(self) -> list[nn.Module]:
        """All that the module runs, with a ReLU between each two. Empty if it does more."""


def by_anchor(outputs: Tensor, width: int) -> Tensor:
    """A map [B, a * width, h, w] with a anchors in each cell -> [B, h * w * a, width]."""
    return outputs.permute(0, 2, 3, 1).reshape(len(outputs), -1, width)


@Op
def outputs_at(levels: list[Tensor], head: nn.Module, wanted: Tensor, fixed_shapes: bool) -> Tensor:
    """Run `head`, from a level [B, C, h, w] to its anchors' 4 deltas, on all. Returns [B, A, 4].

    Only the anchors that are `wanted` [B, A] are sure to hold their true values.
    """
    return torch.cat([by_anchor(head(level), 4) for level in levels], 1)


@Op
def roi_by_roi(
    rois: Tensor, valid: Tensor, head: Callable[[Tensor, Tensor], tuple[Tensor, ...]]
) -> tuple[Tensor, ...]:
    """Run `head`, from `rois` [B, R, 4] and `valid` [B, R] to some [B, R, ...].

    Without gradients, its outputs for one RoI must not depend on the others.
    """
    return head(rois, valid)


@Op
def upsampled_logits(maps: Tensor, upsample: nn.Module, weights: Tensor, labels: Tensor) -> Tensor:
    """Score each pixel of relu(upsample(`maps` [R, C, h, w])), to [R, H, W].

    Of the classes' `weights` [K, C], each RoI takes only the row of its label, `labels` [R].
    """
    pixels = upsample(maps).relu_().permute(0, 2, 3, 1)
    logits = torch.bmm(pixels.flatten(1, 2), weights.index_select(0, labels)[..., None])
    return logits.view(-1, *pixels.shape[1:3])
