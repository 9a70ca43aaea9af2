"""A stack of 3 x 3 convolutions, computed only where some wanted cells depend on it.

Cells are numbered by level, image, row and column. N counts those of all levels.
"""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor, nn
from torch.nn import functional

from anydet.ops.feature_table import cell_rows
from anydet.ops.layers import linear
from anydet.ops.slots import occupied_slots

# A gathered cell costs about three times what it does in a dense convolution.
_LARGEST_SHARE = 0.3


@lru_cache(maxsize=64)
@torch.inference_mode(False)
def _neighbours(shapes: tuple[tuple[int, int, int], ...], device: torch.device) -> Tensor:
    """The 3 x 3 cells around each cell, [N, 9]. N itself stands for what lies past an edge."""
    sizes = [batch * height * width for batch, height, width in shapes]
    levels = torch.arange(sum(sizes), dtype=torch.int32).split(sizes)
    around = [
        functional.pad(cells.view(shape), (1,) * 4, value=sum(sizes))
        .unfold(1, 3, 1)
        .unfold(2, 3, 1)
        for cells, shape in zip(levels, shapes, strict=True)
    ]
    return torch.cat([level.reshape(-1, 9) for level in around]).to(device)


def sparse_tower(
    levels: list[Tensor], wanted: Sequence[Tensor], convs: Sequence[nn.Conv2d]
) -> list[Tensor] | None:
    """Run `convs`, with ReLUs between them, on `levels` [B, C, h, w]. Returns [B, h * w, outputs].

    Only the cells in `wanted` [B, h * w] hold their true values. None means that they are so many
    that the dense convolutions are faster.
    """
    shapes = tuple((len(level), level.shape[2], level.shape[3]) for level in levels)
    neighbours = _neighbours(shapes, levels[0].device)
    count = len(neighbours)
    needed = [torch.cat([cells.flatten() for cells in wanted])]  # by each layer, the first first
    for _ in convs[1:]:
        needed.insert(0, functional.pad(needed[0], (0, 1))[neighbours].any(1))
    if torch.stack(needed).float().mean() > _LARGEST_SHARE:
        return None

    # Row 0 of `rows` is zero. `places` holds each cell's row, or 0 where there is none.
    rows = [cell_rows(level) for level in levels]
    places = torch.arange(1, count + 2, device=neighbours.device) % (count + 1)
    for conv, cells in zip(
        convs, (occupied_slots.plain(each, False) for each in needed), strict=True
    ):
        table = torch.cat([rows[0].new_zeros(1, conv.in_channels), *rows])
        patches = table.index_select(0, places[neighbours[cells]].flatten()).view(len(cells), -1)
        values = linear(patches, conv.weight.permute(0, 2, 3, 1).flatten(1), conv.bias)
        rows = [values if conv is convs[-1] else values.relu_()]
        numbers = torch.arange(1, len(cells) + 1, device=cells.device)
        places = torch.zeros_like(places).scatter_(0, cells, numbers)
    dense = functional.pad(rows[0], (0, 0, 1, 0)).index_select(0, places[:-1])
    parts = dense.split([cells.numel() for cells in wanted])
    return [part.view(*cells.shape, -1) for part, cells in zip(parts, wanted, strict=True)]
