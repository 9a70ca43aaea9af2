"""RoIAlign's bins, each a weighted sum of 4 x 4 rows of a feature table."""

from typing import NamedTuple

from torch import Tensor
from torch.nn import functional

from anydet.ops.dispatch import Op


class Taps(NamedTuple):
    """Bin (i, j) of a RoI reads the table at each of `rows[i]` plus each of `columns[j]`."""

    rows: Tensor  # [R, bins, 4] int64
    row_weights: Tensor  # [R, bins, 4]
    columns: Tensor  # [R, bins, 4] int64
    column_weights: Tensor  # [R, bins, 4]


@Op
def weighted_rows(table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    """Sum the `rows` [N, k] of `table` [T, C], times `weights` [N, k], to [N, C]."""
    return functional.embedding_bag(rows, table, mode="sum", per_sample_weights=weights)


@Op
def sum_bins(table: Tensor, taps: Taps) -> Tensor:
    """`table` [T, C] -> [R * bins * bins, C]."""
    rows = taps.rows[:, :, None, :, None] + taps.columns[:, None, :, None, :]
    weights = taps.row_weights[:, :, None, :, None] * taps.column_weights[:, None, :, None, :]
    return weighted_rows(table, rows.reshape(-1, 16), weights.reshape(-1, 16))
