"""A feature pyramid laid out as one matrix, so that one gather can read from any level."""

from typing import NamedTuple

import torch
from torch import Tensor

from anydet.ops.dispatch import Op
from anydet.ops.recording import device_constant


class FeatureTable(NamedTuple):
    """Cell (y, x) of an image on a level is row `starts[level] + (image * h + y) * w + x`."""

    rows: Tensor  # [cells of all levels and images, C]
    starts: Tensor  # [levels] int64
    heights: Tensor  # [levels] int64
    widths: Tensor  # [levels] int64
    scales: Tensor  # [levels] float32: 1, 1/2, 1/4, ...


def cell_rows(level: Tensor) -> Tensor:
    """[B, C, h, w] -> [B * h * w, C], without a copy if it is channels-last."""
    return level.permute(0, 2, 3, 1).flatten(0, 2)


def flatten_levels(levels: list[Tensor]) -> FeatureTable:
    """The table of `levels` [B, C, h, w], in their own float type."""
    rows = torch.cat([cell_rows(level) for level in levels])
    shapes = tuple((level.shape[0], level.shape[2], level.shape[3]) for level in levels)
    return FeatureTable(rows, *_layout(shapes, rows.device))


@Op
def feature_table(levels: list[Tensor]) -> FeatureTable:
    """What `roi_align` reads. It is float32, because many gradients add up in each row."""
    table = flatten_levels(levels)
    return table._replace(rows=table.rows.float())


@device_constant
def _layout(shapes: tuple[tuple[int, int, int], ...], device: torch.device) -> tuple[Tensor, ...]:
    sides = torch.tensor(shapes)
    cells = sides.prod(1)
    parts = cells.cumsum(0) - cells, sides[:, 1], sides[:, 2], 0.5 ** torch.arange(len(shapes))
    return tuple(part.to(device) for part in parts)


def neighbourhoods(table: FeatureTable, cells: Tensor, radius: int) -> tuple[Tensor, Tensor]:
    """Cut a square of side s = 2 * radius + 1 around each of `cells` [B, n].

    A cell is numbered within its image: by level, row and column. Returns the patches
    [B * n, C, s, s], zero beyond the level's edge, and which cells are inside, [B * n, 1, s, s].
    """
    areas = table.heights * table.widths
    ends = areas.cumsum(0)
    level = (cells[..., None] >= ends).sum(-1)
    height, width = table.heights[level], table.widths[level]
    position = cells - (ends - areas)[level]
    image = torch.arange(len(cells), device=cells.device)[:, None]
    first_row = table.starts[level] + image * height * width

    def per_patch(values: Tensor) -> Tensor:
        return values.reshape(-1, 1, 1)

    offsets = torch.arange(-radius, radius + 1, device=cells.device)
    y, x = per_patch(position // width) + offsets[:, None], per_patch(position % width) + offsets
    inside = (y >= 0) & (y < per_patch(height)) & (x >= 0) & (x < per_patch(width))
    rows = (per_patch(first_row) + y * per_patch(width) + x) * inside
    patches = table.rows.index_select(0, rows.flatten()).unflatten(0, rows.shape)
    return patches.permute(0, 3, 1, 2) * inside[:, None], inside[:, None]
