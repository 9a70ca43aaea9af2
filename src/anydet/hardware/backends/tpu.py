"""TPUs, through torch_xla.

Lightning's XLA classes refuse mixed precision and count only physical chips, so these stand on its
plain ones: each rank is a single device to Lightning, and averages its gradients itself.
"""

import functools
import logging
import os
import pickle
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any, Literal
from unittest import mock

import torch
from lightning.pytorch.accelerators import Accelerator, XLAAccelerator
from lightning.pytorch.plugins import Precision
from lightning.pytorch.strategies import SingleDeviceStrategy, Strategy
from torch import distributed

from anydet.hardware.backends.base import Backend
from anydet.hardware.distributed.cluster import Cluster
from anydet.hardware.distributed.ranks import Ranks, T
from anydet.hardware.precision import AutocastPrecision, PrecisionName, UpdateAfterBackward
from anydet_runtime.errors import UserError, first_line

_THREADS = threading.Lock()
_INSTALL = 'It needs torch 2.9, so use an environment of its own:\n  pip install ".[tpu]"'


def _xla() -> Any:
    os.environ.setdefault("ENABLE_RUNTIME_UPTIME_TELEMETRY", "0")
    import torch_xla

    return torch_xla


def _on_host_cpu() -> bool:
    """torch_xla's own stand-in for a TPU, which a user asks for by name."""
    return os.environ.get("PJRT_DEVICE") == "CPU"


@contextmanager
def without_lightnings_tpu_probe() -> Iterator[None]:
    """Wherever torch_xla is installed, a new Trainer would query a cloud metadata server."""
    with _THREADS, mock.patch.object(XLAAccelerator, "is_available", return_value=False):
        yield


class TpuAccelerator(Accelerator):
    """Lightning's view of a TPU core that is already set up."""

    def setup_device(self, device: torch.device) -> None:
        pass

    def teardown(self) -> None:
        pass

    def get_device_stats(self, device: torch.device | str | int) -> dict[str, Any]:
        return dict(_xla().core.xla_model.get_memory_info(device))

    @staticmethod
    def parse_devices(devices: Any) -> Any:
        return devices

    @staticmethod
    def get_parallel_devices(devices: Any) -> list[torch.device]:
        return [_xla().device()]

    @staticmethod
    def auto_device_count() -> int:
        return 1

    @staticmethod
    def is_available() -> bool:
        return True

    @staticmethod
    def name() -> str:
        return "tpu"


class TpuStrategy(SingleDeviceStrategy):
    """Lightning's strategy for one TPU core, alone or as one rank of several."""

    def reduce(self, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        return tensor.cpu()  # Lightning branches on the result, which on the device is a fallback


class TpuPrecision(UpdateAfterBackward):
    """Lightning's precision plugin for a TPU, which also averages the cores' gradients."""

    def after_backward_passes(self, optimizer: Any) -> None:
        _xla().core.xla_model.reduce_gradients(optimizer, pin_layout=False)


class TpuMixedPrecision(TpuPrecision, AutocastPrecision):
    """float32 weights and geometry, with products in bf16."""


class TpuRanks(Ranks):
    """Passes values through the runtime, since ranks that are threads cannot open a gloo group."""

    waits_for_device = True

    def __init__(self) -> None:
        self.rank, self.count = distributed.get_rank(), distributed.get_world_size()

    def all_gather(self, value: T) -> list[T]:
        payloads = _xla().core.xla_model.rendezvous("values", pickle.dumps(value))
        return [pickle.loads(payload) for payload in payloads]

    def gather(self, value: T) -> list[T]:
        values = self.all_gather(value)
        return values if self.rank == 0 else []

    def broadcast(self, value: T) -> T:
        return self.all_gather(value)[0]


@functools.cache
def _give_each_thread_its_own_world() -> None:
    from torch.testing._internal.distributed import multi_threaded_pg  # as torch_xla itself does

    multi_threaded_pg._install_threaded_pg()
    torch._C._distributed_c10d._set_thread_isolation_mode(True)  # type: ignore[attr-defined]


def _as_member(run: Callable[[Cluster], Any]) -> Any:
    runtime = _xla().runtime
    place = runtime.global_ordinal(), runtime.world_size(), runtime.local_ordinal()
    # No meeting point: the runtime knows the first host.
    cluster = Cluster("torch_xla", *place, Tpu().device_count(), "", 0)
    try:
        return run(cluster)
    except Exception as error:
        # The launcher waits for every rank, and the others may be waiting for this one.
        own = isinstance(error, UserError)
        print(f"Error: {error}" if own else traceback.format_exc(), file=sys.stderr, flush=True)
        os._exit(1)


def _on_every_core(run: Callable[[Cluster], Any]) -> Any:
    from torch_xla._internal import pjrt  # torch_xla.launch drops the results

    try:
        results = pjrt.run_multiprocess(functools.partial(_as_member, run))
    except BrokenProcessPool as error:
        raise UserError("A rank ended with the error above, so the job stopped.") from error
    return results[min(results)]


class Tpu(Backend):
    """Google's TPUs, and torch_xla's other devices."""

    name = "tpu"
    device_type = collectives = "xla"
    compiles_per_shape = True
    pins_memory = False

    def why_missing(self) -> str | None:
        try:
            versions = [metadata.version(name) for name in ("torch-xla", "torch")]
        except metadata.PackageNotFoundError:
            return f"torch_xla is not installed beside torch {torch.__version__}. {_INSTALL}"
        if len({tuple(version.split(".")[:2]) for version in versions}) > 1:
            return f"torch_xla {versions[0]} does not fit torch {versions[1]}. {_INSTALL}"
        try:
            chips = _xla()._internal.tpu.num_available_chips()
        except ImportError as error:
            return (
                f"torch_xla cannot be imported: {first_line(error)}. If libpython is missing, add "
                "its folder to LD_LIBRARY_PATH."
            )
        if not chips and not _on_host_cpu():
            return "torch_xla finds no TPU chip. Use a TPU VM, or PJRT_DEVICE=CPU for a dry run."
        return None

    def suits_auto(self) -> bool:
        return not _on_host_cpu() and super().suits_auto()

    def details(self) -> dict[str, str]:
        return {"torch_xla": _xla().__version__, "PJRT_DEVICE": _xla().runtime.device_type()}

    def prepare(self) -> list[str]:
        os.environ.setdefault("PJRT_DEVICE", "TPU")
        logging.getLogger("torch_xla").setLevel(logging.ERROR)
        return ["XLA compiles the first steps and the first validation, which takes minutes."]

    def device_count(self) -> int:
        # Counted without starting the runtime, which each rank must do for itself.
        if _on_host_cpu():
            return int(os.environ.get("CPU_NUM_DEVICES", "1"))
        return _xla()._internal.tpu.num_available_devices()

    def describe(self, index: int) -> str:
        return "XLA on the CPU" if _on_host_cpu() else f"TPU v{_xla()._internal.tpu.version()}"

    def runs_natively(self, precision: Literal["bf16", "fp16"], index: int) -> bool:
        return precision == "bf16"

    def why_not_precision(self, precision: PrecisionName, index: int) -> str | None:
        return "TPUs have no fp16. Use precision=bf16." if precision == "fp16" else None

    def why_not_fused(self, index: int) -> str | None:
        return "XLA has no such kernels, and fuses the plain ones itself."

    def why_not_many(self) -> str | None:
        return None

    def accelerator(self) -> Accelerator:
        return TpuAccelerator()

    def device(self, index: int) -> torch.device:
        return _xla().device()  # the runtime has given each rank its own

    def own_launcher(self) -> Callable[[Callable[[Cluster], Any]], Any]:
        return _on_every_core

    def join(self, cluster: Cluster, index: int) -> None:
        import torch_xla.distributed.xla_backend

        # v2 and v3 run a thread per core. Under torchrun, asking would start the runtime too soon.
        if cluster.launcher == "torch_xla" and torch_xla.runtime.addressable_device_count() > 1:
            with _THREADS:
                _give_each_thread_its_own_world()
        distributed.init_process_group("xla", init_method="xla://")

    def ranks(self) -> Ranks:
        return TpuRanks() if distributed.is_initialized() else Ranks()

    def precision_plugin(self, precision: PrecisionName, index: int) -> Precision:
        return TpuPrecision() if precision == "fp32" else TpuMixedPrecision("bf16", "xla")

    def seed(self, seed: int) -> None:
        _xla().manual_seed(seed)

    def finish_step(self) -> None:
        _xla().sync()

    def synchronize(self, index: int) -> None:
        _xla().sync(wait=True)

    def reset_peak_memory(self, index: int) -> None:
        """XLA cannot, so its peak includes the warm-up."""

    @contextmanager
    def tracing(self, folder: Path) -> Iterator[None]:
        from torch_xla.debug import profiler

        profiler.start_trace(folder)
        try:
            yield
        finally:
            profiler.stop_trace()

    def strategy(self, index: int, cluster: Cluster | None, **ddp: Any) -> Strategy:
        return TpuStrategy(self.device(index), self.accelerator())
