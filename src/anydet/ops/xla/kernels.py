"""The same values, from operators that XLA compiles."""

from torch import Tensor

from anydet.ops.bins import weighted_rows
from anydet.ops.layers import enlarge


@weighted_rows.kernel("xla")
def _index_multiply_sum(table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    """In place of `embedding_bag`. It takes four parts, so as to hold fewer rows at once."""
    parts = [
        (table.index_select(0, some.flatten()).unflatten(0, some.shape) * shares[..., None]).sum(1)
        for some, shares in zip(rows.chunk(4, 1), weights.chunk(4, 1), strict=True)
    ]
    return sum(parts[1:], parts[0])


@enlarge.kernel("xla")
def _repeat_cells(maps: Tensor, size: tuple[int, ...]) -> Tensor:
    """In place of `interpolate`, whose backward pass would leave the device."""
    batch, channels, height, width = maps.shape
    if size != (2 * height, 2 * width):
        return enlarge.plain(maps, size)
    cells = maps.permute(0, 2, 3, 1)[:, :, None, :, None].expand(-1, -1, 2, -1, 2, -1)
    return cells.reshape(batch, *size, channels).permute(0, 3, 1, 2)
