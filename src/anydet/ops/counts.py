"""The counts that losses are divided by."""

from functools import partial

from torch import Tensor, distributed

from anydet.ops.recording import outside_graph


def global_count(mask: Tensor) -> Tensor:
    """Count the true entries of `mask` on all ranks, at least 1, and divide by the rank count.

    Ranks average their gradients, so dividing by this gives the loss of one large batch.
    """
    count = mask.sum().float()
    if not (distributed.is_available() and distributed.is_initialized()):
        return count.clamp(min=1)
    outside_graph(partial(distributed.all_reduce, count))
    return count.clamp(min=1) / distributed.get_world_size()
