"""Weighted sums of a table's rows, with a backward pass that is such a sum too.

A table row's gradient is the weighted sum of the gradients of the sums that read it. On a CPU,
`embedding_bag` computes that more than twice as fast as its own backward pass does.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from anydet.ops.bins import weighted_rows


class WeightedRows(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
        context.save_for_backward(rows.int(), weights)  # int32 sorts faster
        context.table_rows = len(table)
        return weighted_rows.plain(table, rows, weights)

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, weights = context.saved_tensors
        by_row = rows.flatten().argsort(stable=True)
        reads = by_row.new_zeros(context.table_rows)
        reads.scatter_add_(0, rows.flatten().long(), by_row.new_ones(1).expand_as(by_row))
        table_gradient = functional.embedding_bag(
            by_row.div(rows.shape[1], rounding_mode="trunc"),
            gradient.contiguous(),
            offsets=reads.cumsum(0) - reads,
            mode="sum",
            per_sample_weights=weights.flatten().index_select(0, by_row),
        )
        return table_gradient, None, None
