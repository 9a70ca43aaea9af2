"""The RoIs that a head works on, as one flat list."""

from typing import NamedTuple

from torch import Tensor

from anydet.ops.feature_table import FeatureTable
from anydet.ops.roi_align import roi_align
from anydet.ops.slots import zero_padding


class Regions(NamedTuple):
    """R of the slots [B, N] of a batch. Those that are not `valid` only fill up the list."""

    features: FeatureTable
    boxes: Tensor  # [R, 4]
    valid: Tensor  # [R] bool
    images: Tensor  # [R] int64
    slots: Tensor  # [R] int64, below B * N
    aligned: bool

    def pooled(self, bins: int) -> Tensor:
        """Each region's features by RoIAlign, [R, C, bins, bins]."""
        return roi_align(self.features, self.boxes, self.images, bins, self.aligned)

    def pick(self, values: Tensor) -> Tensor:
        """The regions' own of `values` [B, N, ...], as [R, ...]."""
        return values.flatten(0, 1)[self.slots]

    def put_back(self, values: Tensor, shape: tuple[int, ...]) -> Tensor:
        """`values` [R, ...] in their slots of `shape` (B, N), and zeros in the others."""
        rest = values.shape[1:]
        places = self.slots.view(-1, *[1] * len(rest)).expand_as(values)
        padded = values.new_zeros(shape[0] * shape[1], *rest)
        return padded.scatter(0, places, zero_padding(values, self.valid)).view(*shape, *rest)
