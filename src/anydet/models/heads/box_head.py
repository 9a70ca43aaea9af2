"""The second stage's classifier and box regressor. Its output 0 is the background."""

from dataclasses import dataclass

from torch import Tensor, nn

from anydet.base.bounds import between, fraction
from anydet.models.heads.regions import Regions
from anydet.models.layers.norms import ConvTower, Norm
from anydet.models.parts.registry import PartSettings, register_part

BINS = 7


@dataclass(frozen=True)
class BoxHeadSettings(PartSettings):
    """The `model.box_head.*` keys."""

    kind: str = "mlp"
    convs: int = between(0, 64, 0)
    hidden_layers: int = between(1, 64, 2)
    hidden_width: int = between(1, 65_536, 1024)
    positive_iou: float = between(0.01, 1, 0.5)
    samples: int = between(1, 1_000_000, 512)
    positive_fraction: float = fraction(0.25)
    iou_aware: bool = False  # a score is trained towards its box's IoU, and not towards 1
    second_pass: bool = False  # in prediction, the best refined boxes go through the head again

    @property
    def max_positive(self) -> int:
        """The most positive RoIs that are sampled for an image."""
        return max(1, int(self.samples * self.positive_fraction))


@register_part("box_head", "mlp")
class BoxHead(nn.Module):
    """Fully connected layers, after any convolutions."""

    def __init__(
        self,
        channels: int,
        classes: int,
        norm: Norm | None,
        convs: int,
        hidden_layers: int,
        hidden_width: int,
    ) -> None:
        super().__init__()
        self.tower = ConvTower(channels, convs, norm)
        self.hidden = nn.ModuleList(
            nn.Linear(hidden_width if n else BINS * BINS * channels, hidden_width)
            for n in range(hidden_layers)
        )
        self.classes = nn.Linear(hidden_width, classes + 1)
        self.deltas = nn.Linear(hidden_width, 4 * (classes + 1))
        for layer, std in ((self.classes, 0.01), (self.deltas, 0.001)):
            nn.init.normal_(layer.weight, std=std)
            nn.init.zeros_(layer.bias)

    def forward(self, regions: Regions) -> tuple[Tensor, Tensor]:
        """Logits [R, K + 1], and deltas [R, 4 * (K + 1)] by class."""
        # Flattening in memory order spares a transposed copy in each direction.
        x = self.tower(regions.pooled(BINS), regions.valid).permute(0, 2, 3, 1).flatten(1)
        for layer in self.hidden:
            x = layer(x).relu_()
        return self.classes(x), self.deltas(x)
