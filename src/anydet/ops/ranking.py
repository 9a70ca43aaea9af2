"""A top-k whose ties go to the first, in every runtime."""

import torch
from torch import Tensor
from torch.nn import functional

from anydet.ops.slots import take


def stable_top(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the `count` largest of float32 `values` [B, N], best first, and their indices."""
    if torch.compiler.is_exporting():
        return _from_unstable_tops(values, count)
    top, indices = values.sort(descending=True, stable=True)
    return top[:, :count], indices[:, :count]


def _from_unstable_tops(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """OpenVINO's top-k breaks ties its own way, and its stable one is 400 times slower.

    So both the choice and the order are made on whole-number keys that have no ties.
    """
    total = values.shape[1]
    cut = values.topk(count).values[:, -1:]
    earliness = torch.arange(total, 0, -1, device=values.device)
    chosen = ((values > cut).float() * total + (values >= cut).float() * earliness).topk(count)[1]
    top, places = take(values, chosen).topk(count)
    levels = functional.pad((top[:, 1:] != top[:, :-1]).float(), (1, 0)).cumsum(1)
    order = (-levels * count - places).topk(count).indices
    return top, take(chosen, take(places, order))
