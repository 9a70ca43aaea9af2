"""From the `accelerator`, `precision` and `trainer.devices` keys to what will run."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch

from anydet.hardware.backends.base import Backend
from anydet.hardware.backends.cpu import Cpu
from anydet.hardware.backends.cuda import Cuda
from anydet.hardware.backends.mps import Mps
from anydet.hardware.backends.rocm import Rocm
from anydet.hardware.backends.tpu import Tpu
from anydet.hardware.backends.xpu import Xpu
from anydet.hardware.distributed.cluster import Cluster
from anydet.hardware.precision import PrecisionName
from anydet_runtime.errors import UserError

_MOST_DEVICES = 256


def all_backends() -> list[Backend]:
    """Best first."""
    return [Tpu(), Cuda(), Rocm(), Xpu(), Mps(), Cpu()]


@dataclass(frozen=True)
class HardwareRequest:
    """The devices and the precision that a config asks for."""

    accelerator: str = "auto"
    precision: str = "auto"
    devices: int | str | tuple[int, ...] = 1
    nodes: int = 1
    tf32: bool | None = None  # None follows the precision
    owns_process: bool = False  # so the allocator may be tuned, which cannot be undone
    compact_heap: bool = False  # tune it for less memory, at a small cost in speed


@dataclass(frozen=True)
class Hardware:
    """The device and the precision of one rank."""

    backend: Backend
    indices: list[int]  # the device of each rank on this machine
    precision: PrecisionName
    notices: list[str]
    cluster: Cluster | None = None  # None for a job of one process
    tf32: bool | None = None

    @property
    def index(self) -> int:
        """The number of this rank's device."""
        return self.indices[self.cluster.rank_on_node if self.cluster else 0]

    @property
    def device(self) -> torch.device:
        """This rank's device."""
        return self.backend.device(self.index)

    def describe(self) -> str:
        """The devices of the job, in words."""
        text = f"{self.backend.name} ({self.backend.describe(self.index)})"
        if self.cluster:
            text = f"{self.cluster.count} x {text}, started by {self.cluster.launcher}"
        return text

    def check_model(self, needs_host: bool, name: str) -> None:
        """Refuse a model that reads tensors in mid-step on a device that would then recompile."""
        if needs_host and self.backend.compiles_per_shape:
            raise UserError(
                f"model={name} reads tensors on the host in each step, so a {self.backend.name} "
                "would compile without end. Choose another model or accelerator."
            )

    @contextmanager
    def kernel_settings(self) -> Iterator[None]:
        """Set torch's flags for this precision, and put them back afterwards.

        fp32 stays exact and repeatable. A 16-bit run has chosen speed, so it may round its
        remaining float32 products to TF32.
        """
        tf32 = self.precision != "fp32" if self.tf32 is None else self.tf32
        with ExitStack() as restore:
            for owner, name, value in self.backend.kernel_flags(tf32):
                restore.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, value)
            yield


def select_backend(name: str) -> tuple[Backend, list[str]]:
    """Return the back end, and notices of devices that `auto` had to pass over."""
    backends = all_backends()
    if name == "auto":
        chosen = next(backend for backend in backends if backend.suits_auto())
        passed = [b for b in backends if isinstance(chosen, Cpu) and b.is_fitted()]
        return chosen, [
            f"This machine has a GPU for accelerator={b.name}, but {b.why_missing()}"
            for b in passed
        ]
    for backend in backends:
        if backend.name == name:
            if cause := backend.why_missing():
                raise UserError(f"accelerator={name} is not available: {cause}")
            return backend, []
    names = ", ".join(backend.name for backend in backends)
    raise UserError(f"accelerator={name} is unknown. Use auto, {names}.")


def _requested_indices(backend: Backend, devices: int | str | tuple[int, ...]) -> list[int]:
    if devices in ("auto", -1, "-1"):
        return list(range(backend.device_count()))
    if isinstance(devices, str) and not devices.isdigit():
        raise UserError(f"trainer.devices={devices} is not a count, a list such as [0,2], or auto.")
    if not isinstance(devices, tuple) and int(devices) > _MOST_DEVICES:
        raise UserError(f"trainer.devices={devices} is past the limit of {_MOST_DEVICES} a node.")
    indices = list(devices) if isinstance(devices, tuple) else list(range(int(devices)))
    if not indices or min(indices) < 0 or len(set(indices)) < len(indices):
        raise UserError(f"trainer.devices={devices} must name at least one device, each once.")
    return indices


def _indices(backend: Backend, request: HardwareRequest, cluster: Cluster | None) -> list[int]:
    indices, present = _requested_indices(backend, request.devices), backend.device_count()
    if cluster and request.devices in (1, "auto", -1):  # the launcher decides
        one_each = cluster.launcher == "SLURM" and present == 1  # as --gpus-per-task=1 shows them
        indices = [0 if one_each else n for n in range(cluster.count_on_node)]
    if cluster and (
        len(indices) != cluster.count_on_node or request.nodes not in (1, cluster.nodes)
    ):
        raise UserError(
            f"{cluster.launcher} started {cluster.count_on_node} ranks on each of {cluster.nodes} "
            "node(s), which trainer.devices and trainer.num_nodes contradict. Leave them out."
        )
    if (cluster or len(indices) * request.nodes > 1) and (cause := backend.why_not_many()):
        raise UserError(f"Only one {backend.name} device can be used: {cause}")
    if max(indices) >= present and not isinstance(backend, Cpu):
        raise UserError(
            f"The job needs {backend.name} device {max(indices)}, counting from 0, and there are "
            f"{present}. Lower trainer.devices, or the launcher's ranks per node."
        )
    if backend.own_launcher() and len(indices) not in (1, present):
        raise UserError(f"A job takes one {backend.name} device or all. Use trainer.devices=auto.")
    return indices


def _precision(backend: Backend, name: str, indices: list[int]) -> PrecisionName:
    match name:
        case "auto":
            return "bf16" if all(backend.runs_natively("bf16", n) for n in indices) else "fp32"
        case "fp32" | "bf16" | "fp16":
            for index in indices:
                if cause := backend.why_not_precision(name, index):
                    raise UserError(f"precision={name} cannot be used: {cause}")
            return name
    raise UserError(f"precision={name} is unknown. Use auto, fp32, bf16 or fp16.")


def select_hardware(request: HardwareRequest, cluster: Cluster | None = None) -> Hardware:
    """The device and the precision that a request comes to, on this rank."""
    backend, notices = select_backend(request.accelerator)
    notices += backend.prepare()
    indices = _indices(backend, request, cluster)
    precision = _precision(backend, request.precision, indices)
    if precision != "fp32" and not backend.runs_natively(precision, indices[0]):
        notices.append(f"This device emulates {precision}, so precision=fp32 is faster on it.")
    return Hardware(backend, indices, precision, notices, cluster, request.tf32)
