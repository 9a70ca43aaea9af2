"""The neck, which turns the backbone's maps into the levels that the heads read."""

from torch import Tensor
from torch.nn import functional

from anydet.models.layers.fpn import Fpn
from anydet.models.parts.registry import check_shape, register_part
from anydet_runtime.errors import UserError

register_part("neck", "fpn")(Fpn)


def all_levels(levels: list[Tensor], maps: list[Tensor], channels: int, extra: int) -> list[Tensor]:
    """A neck's `levels` for `maps`, with those of the `extra` coarser ones that it has left out."""
    if not len(maps) <= len(levels) <= len(maps) + extra:
        raise UserError(
            f"model.neck must return a list of {len(maps)} to {len(maps) + extra} maps, finest "
            f"first, and not of {len(levels)}."
        )
    for level, own in zip(levels, maps, strict=False):
        check_shape("neck", "a map", level, (own.shape[0], channels, *own.shape[2:]))
    levels = list(levels)
    while len(levels) < len(maps) + extra:
        levels.append(functional.max_pool2d(levels[-1], 1, 2))
    return levels
