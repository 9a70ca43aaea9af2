"""Drawing a fixed number of training samples per image.

The draw is a hash of the image's seed and the candidate's position, not a generator's next
output. So it does not depend on the device, the padding, or the other images of the batch.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from anydet.ops.dispatch import Op

_RANGE = 2**32


class Samples(NamedTuple):
    """Positives come first, then negatives, then padding."""

    indices: Tensor  # [B, n] int64
    positive: Tensor  # [B, n] bool
    valid: Tensor  # [B, n] bool


def _scramble(values: Tensor) -> Tensor:
    """A permutation of the 32-bit integers, so that distinct positions never tie."""
    for multiplier in (0x21F0AAAD, 0x735A2D97):
        values = ((values ^ (values >> 15)) * multiplier) & (_RANGE - 1)
    return values ^ (values >> 15)


@Op
def sample_balanced(
    positive: Tensor, negative: Tensor, seeds: Tensor, count: int, max_positive: int
) -> Samples:
    """Draw up to `max_positive` positives per image, and fill up to `count` with negatives.

    `positive` and `negative` are disjoint [B, N] masks, `seeds` is [B], and n is min(count, N).
    """
    total = positive.shape[1]
    positions = _scramble(torch.arange(total, device=positive.device))
    keys = _scramble(positions ^ _scramble(seeds)[:, None])
    drawn = keys.masked_fill(~positive, -1).topk(min(max_positive, total)).indices
    chosen = torch.zeros_like(positive).scatter(1, drawn, True) & positive
    priority = torch.where(chosen, keys + _RANGE, keys.masked_fill(~negative, -1))
    top, indices = priority.topk(min(count, total))
    return Samples(indices, top >= _RANGE, top >= 0)


@sample_balanced.kernel("mps")
def _on_host(
    positive: Tensor, negative: Tensor, seeds: Tensor, count: int, max_positive: int
) -> Samples:
    """Several of Apple's int64 kernels keep only 24 or 32 bits."""
    drawn = sample_balanced(positive.cpu(), negative.cpu(), seeds.cpu(), count, max_positive)
    return Samples(*(field.to(positive.device) for field in drawn))
