"""What the rest of the project needs to know about a kind of device."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Literal

import torch
from lightning.fabric.plugins import ClusterEnvironment
from lightning.pytorch.accelerators import Accelerator
from lightning.pytorch.plugins import Precision
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy, Strategy

from anydet.hardware.precision import AutocastPrecision, PrecisionName


class Backend(ABC):
    name: ClassVar[str]
    device_type: ClassVar[str]
    collectives: ClassVar[str]
    needs_fixed_shapes: ClassVar[bool] = False
    has_fused_optimizers: ClassVar[bool] = True
    ddp_strategy: ClassVar[type[DDPStrategy]] = DDPStrategy

    @abstractmethod
    def why_missing(self) -> str | None:
        """Return what was found and what to install, or None if a device is ready."""

    @abstractmethod
    def device_count(self) -> int: ...

    @abstractmethod
    def describe(self, index: int) -> str:
        """Name a device for the header."""

    @abstractmethod
    def runs_natively(self, precision: Literal["bf16", "fp16"], index: int) -> bool: ...

    @abstractmethod
    def accelerator(self) -> Accelerator: ...

    def prepare(self) -> list[str]:
        """Set the process up before its first kernel. Returns notices for the user."""
        return []

    def device(self, index: int) -> torch.device:
        return torch.device(self.device_type, index)

    def precision_plugin(self, precision: PrecisionName, index: int) -> Precision:
        return (
            Precision() if precision == "fp32" else AutocastPrecision(precision, self.device_type)
        )

    def strategy(
        self, indices: list[int], cluster: ClusterEnvironment | None, **ddp_arguments: Any
    ) -> Strategy:
        """Always explicit: Lightning would put an accelerator that it does not know on the CPU."""
        if cluster is None:
            return SingleDeviceStrategy(self.device(indices[0]), self.accelerator())
        return self.ddp_strategy(
            self.accelerator(),
            [self.device(index) for index in indices],
            cluster,
            process_group_backend=self.collectives,
            **ddp_arguments,
        )
