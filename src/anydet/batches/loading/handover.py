"""Getting a batch from a loader's worker to the process that trains."""

from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree
from torch.utils.data import get_worker_info

from anydet_runtime.errors import UserError

_ALIGNMENT = 64  # bytes


def _shared_block(size: int) -> Tensor:
    """`share_memory_` would first fill a private block. torch's own collation does as here."""
    try:
        return torch.empty(0, dtype=torch.uint8).set_(torch.UntypedStorage._new_shared(size))
    except RuntimeError as error:
        raise UserError(
            f"Shared memory has no room for a batch of {size / 1e6:,.0f} MB, and each worker keeps "
            "two there. Lower data.num_workers, or enlarge /dev/shm, as Docker's --shm-size does."
        ) from error


def in_one_block(batch: Any) -> Any:
    """In a worker, the batch with all its tensors in one block of shared memory.

    Each block is fetched over a connection of its own, by one thread for all the workers. With a
    block for each tensor, that thread would limit the speed however many workers there are.
    """
    if get_worker_info() is None:
        return batch
    leaves, structure = pytree.tree_flatten(batch)
    tensors = {n: leaf for n, leaf in enumerate(leaves) if isinstance(leaf, Tensor)}
    spans = [-(-tensor.nbytes // _ALIGNMENT) * _ALIGNMENT for tensor in tensors.values()]
    block = _shared_block(sum(spans))
    for (n, tensor), part in zip(tensors.items(), block.split(spans), strict=True):
        strides = torch.empty_like(tensor).stride()  # channels-last stays so
        leaves[n] = part.view(tensor.dtype).as_strided(tensor.shape, strides).copy_(tensor)
    return pytree.tree_unflatten(leaves, structure)
