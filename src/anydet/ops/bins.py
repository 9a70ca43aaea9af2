"""RoIAlign's bins, each a weighted sum of 4 x 4 rows of a feature table, by the device's route."""

from typing import NamedTuple

import torch
from torch import Tensor

from anydet.ops.cpu.weighted_rows import weighted_rows
from anydet.ops.triton.checks import kernel_check
from anydet.ops.triton.operators import pool_bins


class Taps(NamedTuple):
    """Bin (i, j) of a RoI reads the table at each of `rows[i]` plus each of `columns[j]`."""

    rows: Tensor  # [R, bins, 4] int64
    row_weights: Tensor  # [R, bins, 4]
    columns: Tensor  # [R, bins, 4] int64
    column_weights: Tensor  # [R, bins, 4]


def _gather_in_parts(table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    """`embedding_bag` by index, multiply and sum: XLA would run the operator itself on the host."""
    parts = [
        (table.index_select(0, some.flatten()).unflatten(0, some.shape) * shares[..., None]).sum(1)
        for some, shares in zip(rows.chunk(4, 1), weights.chunk(4, 1), strict=True)
    ]
    return sum(parts[1:], parts[0])


def _plain_bins(table: Tensor, taps: Taps) -> Tensor:
    rows = taps.rows[:, :, None, :, None] + taps.columns[:, None, :, None, :]
    weights = taps.row_weights[:, :, None, :, None] * taps.column_weights[:, None, :, None, :]
    gather = _gather_in_parts if table.device.type == "xla" else weighted_rows
    return gather(table, rows.reshape(-1, 16), weights.reshape(-1, 16))


@kernel_check("RoIAlign")
def has_pooling_kernel(device: torch.device) -> bool:
    """Whether the kernel gives the plain bins and gradients on `device`."""
    random = torch.Generator().manual_seed(0)
    rows, columns = torch.randint(20, (2, 5, 7, 4), generator=random).to(device)
    row_weights, column_weights = torch.rand(2, 5, 7, 4, generator=random).to(device)
    taps = Taps(rows, row_weights, columns, column_weights)
    table = torch.rand(40, 256, generator=random).to(device).requires_grad_()
    results = [
        torch.cat((bins, *torch.autograd.grad(bins.square().sum(), table)))
        for bins in (pool_bins(table, list(taps)), _plain_bins(table, taps))
    ]
    return torch.allclose(results[0], results[1], rtol=1e-3)


def pools_with_kernel(table: Tensor) -> bool:
    """Whether the kernel reads `table`. A deterministic run cannot take its atomic gradients."""
    if table.requires_grad and torch.are_deterministic_algorithms_enabled():
        return False
    return has_pooling_kernel(table.device)


def sum_bins(table: Tensor, taps: Taps) -> Tensor:
    """`table` [T, C] -> [R * bins * bins, C]."""
    return pool_bins(table, list(taps)) if pools_with_kernel(table) else _plain_bins(table, taps)
