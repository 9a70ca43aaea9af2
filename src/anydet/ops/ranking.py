"""A top-k whose ties go to the first, in every runtime."""

from torch import Tensor

from anydet.ops.dispatch import Op


@Op
def stable_top(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the `count` largest of float32 `values` [B, N], best first, and their indices."""
    top, indices = values.sort(descending=True, stable=True)
    return top[:, :count], indices[:, :count]
