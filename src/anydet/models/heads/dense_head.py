"""RetinaNet's subnets: one scores each anchor's classes, and another moves its box."""

from torch import Tensor, nn

from anydet.models.layers.norms import ConvTower, Norm
from anydet.models.parts.registry import register_part
from anydet.ops.layers import is_plainly


@register_part("dense_head", "tower")
class DenseHead(nn.Module):
    """3 x 3 convolutions, whose `outputs` start near `bias`. All levels share them."""

    def __init__(
        self, channels: int, outputs: int, bias: float, norm: Norm | None, tower_convs: int
    ) -> None:
        super().__init__()
        self.tower = ConvTower(channels, tower_convs, norm)
        self.output = nn.Conv2d(channels, outputs, 3, padding=1)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.normal_(module.weight, std=0.01)
        assert self.output.bias is not None
        nn.init.constant_(self.output.bias, bias)

    def forward(self, level: Tensor) -> Tensor:
        """[B, C, h, w] -> [B, outputs, h, w]."""
        return self.output(self.tower(level))

    def stacked_layers(self) -> list[nn.Module]:
        """What `forward` runs, with ReLUs between. Empty if a subclass has changed that."""
        unchanged = type(self).forward is DenseHead.forward and is_plainly(self, type(self))
        if unchanged and is_plainly(self.tower, ConvTower):
            return [*self.tower.layers(), self.output]
        return []
