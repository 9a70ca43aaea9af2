"""Anchor grids, cached per canvas."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from anydet.base.bounds import Settings, between, positive
from anydet.ops.recording import device_constant
from anydet_runtime.errors import UserError

Shape = tuple[int, int]


@dataclass(frozen=True)
class AnchorSettings(Settings):
    """The `model.anchors.*` keys."""

    smallest: int = positive(32)  # side on the finest level; it doubles with each level
    scales_per_octave: int = between(1, 64, 1)
    ratios: tuple[float, ...] = (0.5, 1.0, 2.0)  # height over width

    def check(self) -> None:
        if not self.ratios or min(self.ratios) <= 0:
            raise UserError("model.anchors.ratios must list positive numbers, such as [0.5,1,2].")

    @property
    def per_cell(self) -> int:
        """The number of anchors at each cell of a map."""
        return self.scales_per_octave * len(self.ratios)


def anchors_for(settings: AnchorSettings, canvas: Sequence[int], levels: list[Tensor]) -> Tensor:
    """Return the anchors [A, 4] of `levels` [B, C, h, w]: by level, row, column, ratio, scale."""
    grids = tuple((level.shape[2], level.shape[3]) for level in levels)
    return _anchors(settings, (canvas[0], canvas[1]), grids, levels[0].device)


@device_constant
def _anchors(
    settings: AnchorSettings, canvas: Shape, grids: tuple[Shape, ...], device: torch.device
) -> Tensor:
    # The three roundings (sides, corners, strides) are those of torchvision's weights.
    stretch = torch.tensor(settings.ratios, dtype=torch.float32).sqrt()[:, None]
    octave = [2 ** (n / settings.scales_per_octave) for n in range(settings.scales_per_octave)]
    levels = []
    for level, (rows, columns) in enumerate(grids):
        sides = torch.tensor([int(settings.smallest * 2**level * scale) for scale in octave])
        widths, heights = (1 / stretch * sides).flatten(), (stretch * sides).flatten()
        cell = (torch.stack((-widths, -heights, widths, heights), 1) / 2).round()
        y, x = torch.meshgrid(
            torch.arange(rows) * (canvas[0] // rows),
            torch.arange(columns) * (canvas[1] // columns),
            indexing="ij",
        )
        levels.append((torch.stack((x, y, x, y), -1)[:, :, None] + cell).reshape(-1, 4))
    return torch.cat(levels).to(device)
