"""The feature pyramid network."""

from typing import Literal

from torch import Tensor, nn

from anydet.models.layers.norms import ConvBlock, Norm
from anydet.ops.layers import enlarge


class Fpn(nn.Module):
    """Merges backbone maps from the top down, and adds `extra_levels` coarser ones.

    An extra level is a plain subsampling (Mask R-CNN), or a strided convolution that starts from
    the last map of the pyramid or of the backbone (RetinaNet, v1 and v2).
    """

    def __init__(
        self,
        inputs: list[int],
        channels: int,
        norm: Norm | None,
        extra_levels: int,
        extra_from: Literal["subsampling", "pyramid", "backbone"],
    ) -> None:
        super().__init__()
        self.lateral = nn.ModuleList(ConvBlock(width, channels, 1, norm) for width in inputs)
        self.output = nn.ModuleList(ConvBlock(channels, channels, 3, norm) for _ in inputs)
        self.extra_from = extra_from
        self.extra = nn.ModuleList()
        for n in range(extra_levels):
            width = inputs[-1] if n == 0 and extra_from == "backbone" else channels
            subsample = extra_from == "subsampling"
            self.extra.append(
                nn.MaxPool2d(1, 2) if subsample else nn.Conv2d(width, channels, 3, 2, 1)
            )
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_uniform_(module.weight, a=1)
                if module.bias is not None:
                    nn.init.zeros_(module.bias)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        """Backbone maps, finest first -> [B, C, h, w] per level, finest first."""
        merged = self.lateral[-1](maps[-1])
        levels = [self.output[-1](merged)]
        for n in reversed(range(len(maps) - 1)):
            above = enlarge(merged, maps[n].shape[2:])
            merged = self.lateral[n](maps[n]).add_(above)
            levels.insert(0, self.output[n](merged))
        source = maps[-1] if self.extra_from == "backbone" else levels[-1]
        for layer in self.extra:
            levels.append(layer(source))
            source = levels[-1].relu()
        return levels
