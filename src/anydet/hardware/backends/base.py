"""What the rest of the project needs to know about a kind of device."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, ClassVar, Literal

import torch
from lightning.pytorch.accelerators import Accelerator
from lightning.pytorch.plugins import Precision
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy, Strategy
from torch import distributed

from anydet.hardware.distributed.cluster import Cluster
from anydet.hardware.distributed.ddp import CurrentStreamDDPStrategy
from anydet.hardware.distributed.ranks import Ranks
from anydet.hardware.graphs import Graphs, graphs_on
from anydet.hardware.precision import AutocastPrecision, PrecisionName

# The first three are torch's for CUDA, ROCm and XPU; the others are torch_xla's.
_MEMORY_STATS = {
    "allocated_bytes.all.current": "used",
    "allocated_bytes.all.peak": "peak",
    "reserved_bytes.all.current": "reserved",
    "bytes_used": "used",
    "peak_bytes_used": "peak",
}

Flag = tuple[object, str, bool]  # a part of `torch.backends`, its attribute, and the value


class Backend(ABC):
    """One vendor's kind of device: whether it is there, what it can do, and its Lightning parts."""

    name: ClassVar[str]
    device_type: ClassVar[str]
    collectives: ClassVar[str]
    compiles_per_shape: ClassVar[bool] = False  # then shapes are fixed, on one canvas
    pins_memory: ClassVar[bool] = True  # batches reach the device faster from pinned memory
    single_strategy: ClassVar[type[SingleDeviceStrategy]] = SingleDeviceStrategy
    ddp_strategy: ClassVar[type[DDPStrategy]] = CurrentStreamDDPStrategy

    @abstractmethod
    def why_missing(self) -> str | None:
        """Return what was found and what to install, or None if a device is ready."""

    @abstractmethod
    def device_count(self) -> int:
        """The number of such devices on this machine."""

    @abstractmethod
    def describe(self, index: int) -> str:
        """Name a device, with its memory."""

    @abstractmethod
    def runs_natively(self, precision: Literal["bf16", "fp16"], index: int) -> bool:
        """Whether a device has instructions for a precision, and so need not emulate it."""

    @abstractmethod
    def accelerator(self) -> Accelerator:
        """Lightning's accelerator for this kind of device."""

    def suits_auto(self) -> bool:
        """Whether `accelerator=auto` may choose this kind of device."""
        return self.why_missing() is None

    def is_fitted(self) -> bool:
        """Whether the machine has such a device, whatever torch makes of it."""
        return False

    def details(self) -> dict[str, str]:
        """Builds and drivers, for a bug report."""
        return {}

    def memory(self, index: int) -> dict[str, int]:
        """The bytes that are `used` now, `reserved`, and were used at the `peak`, where known."""
        with suppress(RuntimeError):  # a runtime without statistics
            stats = self.accelerator().get_device_stats(self.device(index))
            return {name: stats[key] for key, name in _MEMORY_STATS.items() if key in stats}
        return {}

    def reset_peak_memory(self, index: int) -> None:
        """Start measuring a device's peak memory anew."""
        torch.get_device_module(self.device_type).reset_peak_memory_stats(index)

    def synchronize(self, index: int) -> None:
        """Wait until the device has done all that it was given."""
        torch.get_device_module(self.device_type).synchronize(index)

    @contextmanager
    def tracing(self, folder: Path) -> Iterator[None]:
        """Write a profiler's trace of the host and the device into a new `folder`."""
        folder.mkdir()
        kinds = torch.profiler.supported_activities()
        own = [kind for kind in kinds if kind.name in ("CPU", self.device_type.upper())]
        with torch.profiler.profile(activities=own, record_shapes=True) as profile:
            yield
        profile.export_chrome_trace(str(folder / "trace.json"))

    def why_not_precision(self, precision: PrecisionName, index: int) -> str | None:
        """Why a device cannot use a precision, or None if it can."""
        return None

    def why_not_grid_sample(self) -> str | None:
        """Return why `grid_sample` has no backward pass on this device, or None if it has."""
        return None

    def why_not_fused(self, index: int) -> str | None:
        """Return why torch's fused optimisers cannot run on this device, or None if they can."""
        return None

    def why_not_compiled(self, index: int) -> str | None:
        """Return why `torch.compile` cannot serve this device, or None if it can."""
        return None

    def graphs(self, index: int) -> Graphs | None:
        """A new recorder of graphs on this device, if it has them."""
        return graphs_on(self.device(index))

    def kernel_flags(self, tf32: bool) -> list[Flag]:
        """torch's flags for a run, which may or may not allow TF32."""
        return []

    def why_not_many(self) -> str | None:
        """Return why this back end cannot use several devices here, or None if it can."""
        if distributed.is_available() and distributed.is_backend_available(self.collectives):
            return None
        return f"this build of torch has no {self.collectives}, which is built for Linux only."

    def prepare(self) -> list[str]:
        """Set the process up before its first kernel. Returns notices for the user."""
        return []

    def device(self, index: int) -> torch.device:
        """torch's device of this number."""
        return torch.device(self.device_type, index)

    def own_launcher(self) -> Callable[[Callable[[Cluster], Any]], Any] | None:
        """A way to run a function on every device, for a runtime that must start its ranks."""
        return None

    def join(self, cluster: Cluster, index: int) -> None:
        """Connect this process with the job's others."""
        device = self.device(index)
        self.accelerator().setup_device(device)
        cluster.export()
        distributed.init_process_group(
            self.collectives,
            rank=cluster.rank,
            world_size=cluster.count,
            timeout=timedelta(minutes=30),
            # Later groups inherit this device, and gloo, which `Ranks` uses, knows only CUDA's.
            device_id=device if device.type == "cuda" else None,
        )

    def ranks(self) -> Ranks:
        """Every rank must call this, after `join`."""
        return Ranks()

    def precision_plugin(self, precision: PrecisionName, index: int) -> Precision:
        """Lightning's plugin for a precision on this device."""
        if precision == "fp32":
            return Precision()
        return AutocastPrecision(precision, self.device_type)

    def seed(self, seed: int) -> None:
        """Seed the generators of the host and of the devices."""
        torch.manual_seed(seed)

    def finish_step(self) -> None:  # noqa: B027
        """Run what a tracing device has recorded so far, as one graph."""

    def strategy(self, index: int, cluster: Cluster | None, **ddp: Any) -> Strategy:
        """Always explicit: Lightning would put an accelerator that it does not know on the CPU."""
        if cluster is None:
            return self.single_strategy(self.device(index), self.accelerator())
        return self.ddp_strategy(
            self.accelerator(), None, cluster, process_group_backend=self.collectives, **ddp
        )
