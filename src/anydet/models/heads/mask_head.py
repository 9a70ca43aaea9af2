"""The mask branch's network. It computes one class for each RoI."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from anydet.base.bounds import between, positive
from anydet.models.heads.regions import Regions
from anydet.models.layers.norms import ConvBlock, ConvTower, Norm
from anydet.models.parts.registry import PartSettings, register_part
from anydet.ops.heads import upsampled_logits

_BINS = 14
_RANDOM_SHARE = 0.3  # of the usual initial weights, beside the identity


@dataclass(frozen=True)
class MaskHeadSettings(PartSettings):
    """The `model.mask_head.*` keys."""

    kind: str = "fcn"
    convs: int = between(0, 64, 4)
    samples: int | None = positive(None)  # an image's RoIs in training; by default every positive
    identity_init: bool = False  # its layers start near the identity, which suits short runs


@register_part("mask_head", "fcn")
class MaskHead(nn.Module):
    """Convolutions, and a transposed one that doubles the side."""

    def __init__(
        self, channels: int, classes: int, norm: Norm | None, convs: int, identity_init: bool
    ) -> None:
        super().__init__()
        self.tower = ConvTower(channels, convs, norm)
        self.upsample = nn.ConvTranspose2d(channels, channels, 2, stride=2)
        self.classes = nn.Linear(channels, classes)
        nn.init.kaiming_normal_(self.upsample.weight, mode="fan_out", nonlinearity="relu")
        nn.init.normal_(self.classes.weight, std=0.001)
        nn.init.zeros_(self.classes.bias)
        if identity_init:
            self._start_near_identity()

    @torch.no_grad()
    def _start_near_identity(self) -> None:
        """Let the RoI's features reach the logits from the first step.

        Random layers blur them, and an output layer near zero passes back almost no gradient. That
        costs the first hundred steps or so.
        """
        for block in self.tower:
            assert isinstance(block, ConvBlock)
            weight = block.conv.weight
            weight.mul_(_RANDOM_SHARE).add_(nn.init.dirac_(torch.empty_like(weight)))
        channels = self.classes.in_features
        self.upsample.weight.mul_(_RANDOM_SHARE).add_(torch.eye(channels)[:, :, None, None])
        nn.init.normal_(self.classes.weight, std=0.5 / channels**0.5)

    def forward(self, regions: Regions, labels: Tensor) -> Tensor:
        """The logits [R, M, M] of each region's class in `labels` [R]."""
        x = self.tower(regions.pooled(_BINS), regions.valid)
        logits = upsampled_logits(x, self.upsample, self.classes.weight, labels)
        return logits.float() + self.classes.bias.gather(0, labels)[:, None, None]
