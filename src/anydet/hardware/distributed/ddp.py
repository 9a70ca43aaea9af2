"""Lightning's DDP strategy, without its assumptions about the device."""

import inspect

from lightning.pytorch.strategies import DDPStrategy
from torch import nn
from torch.nn.parallel import DistributedDataParallel


def own_buffers() -> dict[str, bool]:
    """DDP's argument that leaves each rank its own buffers. Newer versions of torch rename it."""
    renamed = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
    return {"forward_sync_buffers" if renamed else "broadcast_buffers": False}


class CurrentStreamDDPStrategy(DDPStrategy):
    """Builds DDP on the stream that the steps will run on.

    Lightning builds it on a new CUDA stream. That fails on an XPU. On CUDA and ROCm it leaves the
    gradients' accumulators on that stream, so each backward pass synchronises, and torch warns.
    """

    def _setup_model(self, model: nn.Module) -> DistributedDataParallel:
        return DistributedDataParallel(model, self.determine_ddp_device_ids(), **self._ddp_kwargs)
