"""Intel GPUs, which Lightning does not know. `anydet.hardware.xpu` offers the public classes."""

import atexit
import os
from typing import Any, Literal

import torch
from lightning.fabric.plugins import ClusterEnvironment
from lightning.fabric.utilities.distributed import _destroy_dist_connection, _init_dist_connection
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.accelerators import Accelerator
from lightning.pytorch.plugins import Precision
from lightning.pytorch.strategies import SingleDeviceStrategy, Strategy
from torch import Tensor, distributed
from torch.nn.parallel import DistributedDataParallel

from anydet.hardware.backends.base import Backend, Flag
from anydet.hardware.distributed.ddp import CurrentStreamDDPStrategy
from anydet.hardware.machine import gibibytes, has_gpu_from, install_command, torch_build
from anydet.hardware.precision import AutocastPrecision, PrecisionName

_TILE_VARIABLES = ("ZE_FLAT_DEVICE_HIERARCHY", "ZE_AFFINITY_MASK")
_NO_FP64 = "its loss scaling needs float64, which this GPU lacks. Use precision=bf16."


class XPUAccelerator(Accelerator):
    """By default each tile of a multi-tile card is a device of its own."""

    def setup_device(self, device: torch.device) -> None:
        if device.type != Xpu.device_type:
            raise MisconfigurationException(
                f"XPUAccelerator got the device {device}. Pass strategy=SingleXPUStrategy() or "
                "XPUDDPStrategy(): Lightning's automatic strategy would train on the CPU."
            )
        torch.xpu.set_device(device)

    def get_device_stats(self, device: torch.device | str | int) -> dict[str, Any]:
        return torch.xpu.memory_stats(device)

    def teardown(self) -> None:
        torch.xpu.empty_cache()

    @staticmethod
    def parse_devices(devices: int | str | list[int]) -> list[int]:
        """An integer is a count, as for Lightning's own accelerators; -1 is all."""
        present = torch.xpu.device_count()
        if isinstance(devices, str):
            listed = [int(n) for n in devices.split(",") if n.strip()] if "," in devices else None
            devices = listed or (-1 if devices == "auto" else int(devices))
        if isinstance(devices, int):
            devices = list(range(present if devices == -1 else devices))
        if not devices or len(set(devices)) < len(devices) or not set(devices) <= {*range(present)}:
            raise MisconfigurationException(f"Cannot use XPUs {devices}: there are {present}.")
        return list(devices)

    @staticmethod
    def get_parallel_devices(devices: list[int]) -> list[torch.device]:
        return [torch.device(Xpu.device_type, index) for index in devices]

    @staticmethod
    def auto_device_count() -> int:
        return torch.xpu.device_count()

    @staticmethod
    def is_available() -> bool:
        return torch.xpu.is_available()

    @staticmethod
    def name() -> str:
        return "xpu"


class XPUMixedPrecision(AutocastPrecision):
    """Lightning's precision plugin for bf16 or fp16 autocast on an Intel GPU."""

    def __init__(self, precision: Literal["bf16", "fp16"] = "bf16") -> None:
        super().__init__(precision, Xpu.device_type)

    def pre_backward(self, tensor: Tensor, module: Any) -> Tensor:
        if self.scaler and not torch.xpu.get_device_properties(tensor.device).has_fp64:
            raise MisconfigurationException(f"fp16 cannot be used: {_NO_FP64}")
        return super().pre_backward(tensor, module)


class _KeepsRandomState(Strategy):
    """Lightning restores every generator after its sanity check, except the XPU's."""

    _random_state: Tensor | None = None

    def on_validation_start(self) -> None:
        if self.lightning_module and self.lightning_module.trainer.sanity_checking:
            self._random_state = torch.xpu.get_rng_state(self.root_device)

    def on_validation_end(self) -> None:
        if self._random_state is not None:
            torch.xpu.set_rng_state(self._random_state, self.root_device)
            self._random_state = None


class SingleXPUStrategy(_KeepsRandomState, SingleDeviceStrategy):
    """Lightning's strategy for one Intel GPU."""

    def __init__(
        self, device: torch.device | int = 0, accelerator: Accelerator | None = None
    ) -> None:
        if isinstance(device, int):
            device = torch.device(Xpu.device_type, device)
        super().__init__(device, accelerator or XPUAccelerator())


class XPUDDPStrategy(_KeepsRandomState, CurrentStreamDDPStrategy):
    """Takes the arguments of Lightning's DDPStrategy, and communicates through xccl."""

    def __init__(
        self,
        accelerator: Accelerator | None = None,
        parallel_devices: list[torch.device] | None = None,
        cluster_environment: ClusterEnvironment | None = None,
        **arguments: Any,
    ) -> None:
        arguments.setdefault("process_group_backend", Xpu.collectives)
        accelerator = accelerator or XPUAccelerator()
        super().__init__(accelerator, parallel_devices, cluster_environment, **arguments)

    def setup_distributed(self) -> None:
        if not distributed.is_initialized():
            # Lightning would bind the group to the XPU, after which no gloo group can be made.
            assert self.cluster_environment
            self.set_world_ranks()
            backend = self._get_process_group_backend()
            _init_dist_connection(self.cluster_environment, backend, timeout=self._timeout)
            atexit.register(_destroy_dist_connection)  # Lightning does this for nccl alone
        super().setup_distributed()

    def barrier(self, *args: Any, **kwargs: Any) -> None:
        if distributed.is_initialized():  # an unbound group would guess its device from the rank
            distributed.barrier(device_ids=self.determine_ddp_device_ids())

    def _register_ddp_hooks(self) -> None:
        if self._ddp_comm_hook:  # Lightning drops it on any device but CUDA
            assert isinstance(self.model, DistributedDataParallel)
            wrap = self._ddp_comm_wrapper or (lambda hook: hook)
            self.model.register_comm_hook(self._ddp_comm_state, wrap(self._ddp_comm_hook))


class Xpu(Backend):
    """Intel's GPUs."""

    name = device_type = "xpu"
    collectives = "xccl"
    single_strategy = SingleXPUStrategy
    ddp_strategy = XPUDDPStrategy

    def why_missing(self) -> str | None:
        if torch.xpu.is_available():
            return None
        if not torch.version.xpu:
            return f"{torch_build()}. For Arc, Flex or Max install:{install_command('xpu')}"
        mask = os.environ.get("ZE_AFFINITY_MASK")
        return (
            f"{torch_build()}, and sees no Intel GPU. Install Intel's GPU driver with its Level "
            "Zero runtime, and on Linux join the render group."
            + (f" Check ZE_AFFINITY_MASK={mask}." if mask else "")
        )

    def is_fitted(self) -> bool:
        return has_gpu_from("0x8086")

    def details(self) -> dict[str, str]:
        properties = torch.xpu.get_device_properties(0)
        return {
            "driver": f"{properties.driver_version} ({properties.platform_name})",
            "float64": "yes" if properties.has_fp64 else "no",
            **{name: os.environ.get(name, "unset") for name in _TILE_VARIABLES},
        }

    def device_count(self) -> int:
        return torch.xpu.device_count()

    def describe(self, index: int) -> str:
        properties = torch.xpu.get_device_properties(index)
        return f"{properties.name}, {gibibytes(properties.total_memory)}"

    def runs_natively(self, precision: Literal["bf16", "fp16"], index: int) -> bool:
        properties = torch.xpu.get_device_properties(index)
        if precision == "fp16":
            return properties.has_fp16
        # torch.xpu.is_bf16_supported() counts emulation. Matrix engines all multiply in bf16.
        matrix_engine = properties.has_subgroup_matrix_multiply_accumulate
        return properties.has_bfloat16_conversions or matrix_engine

    def why_not_precision(self, precision: PrecisionName, index: int) -> str | None:
        lacks = precision == "fp16" and not torch.xpu.get_device_properties(index).has_fp64
        return _NO_FP64 if lacks else None

    def why_not_fused(self, index: int) -> str | None:
        if torch.xpu.get_device_properties(index).has_fp64:
            return None
        return "its kernels compute in float64, which this GPU lacks."

    def why_not_compiled(self, index: int) -> str | None:
        if torch.xpu.get_device_properties(index).has_fp64 or torch.__version__ >= "2.13":
            return None
        return "before torch 2.13 its kernels use float64, which this GPU lacks. Upgrade torch."

    def kernel_flags(self, tf32: bool) -> list[Flag]:
        return [(torch.backends.mkldnn, "allow_tf32", tf32)] if torch.version.xpu else []

    def accelerator(self) -> Accelerator:
        return XPUAccelerator()

    def precision_plugin(self, precision: PrecisionName, index: int) -> Precision:
        return Precision() if precision == "fp32" else XPUMixedPrecision(precision)
