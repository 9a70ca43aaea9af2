"""The keypoint branch's network. It gives each RoI a heat map for each point."""

from dataclasses import dataclass

from torch import Tensor, nn

from anydet.base.bounds import between, fraction, positive
from anydet.models.heads.regions import Regions
from anydet.models.layers.norms import ConvTower, Norm
from anydet.models.parts.registry import PartSettings, register_part
from anydet.ops.heat_maps import doubled

_BINS = 14


@dataclass(frozen=True)
class KeypointHeadSettings(PartSettings):
    """The `model.keypoint_head.*` keys."""

    kind: str = "fcn"
    convs: int = between(1, 64, 8)
    width: int = between(8, 4096, 512)
    samples: int | None = positive(None)  # an image's RoIs in training; by default every positive
    margin: float = fraction(0.0)  # a heat map reaches this share of its box past each side
    blur: float = between(0, 14, 0.0)  # in cells; a point's target is a Gaussian, and not one cell


@register_part("keypoint_head", "fcn")
class KeypointHead(nn.Module):
    """Convolutions, a transposed one that doubles the side, and a bilinear doubling."""

    def __init__(
        self, channels: int, points: int, norm: Norm | None, convs: int, width: int
    ) -> None:
        super().__init__()
        self.tower = ConvTower(width, convs, norm, inputs=channels)
        self.points = nn.ConvTranspose2d(width, points, 4, stride=2, padding=1)
        nn.init.kaiming_normal_(self.points.weight, mode="fan_out", nonlinearity="relu")
        assert self.points.bias is not None
        nn.init.zeros_(self.points.bias)

    def forward(self, regions: Regions) -> Tensor:
        """The logits [R, J, M, M] of each point's place in its region."""
        return doubled(self.points(self.tower(regions.pooled(_BINS), regions.valid)))
