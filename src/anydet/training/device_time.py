"""Moments in a GPU's own queue of work, which the host can be many steps ahead of."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import torch


class DeviceMoment:
    """When the device will have done all that it has been given. Making one does not wait."""

    def __init__(self, event_type: Callable[..., Any]) -> None:
        self.event = event_type(enable_timing=True)
        self.event.record()

    def __sub__(self, earlier: "DeviceMoment") -> float:
        """The seconds between two moments, which waits for this one."""
        self.event.synchronize()
        return earlier.event.elapsed_time(self.event) / 1000


def device_clock(device: torch.device) -> Callable[[], DeviceMoment] | None:
    """What gives the present moment on a device, or None if the device cannot time its events."""
    if device.type in ("cuda", "xpu"):
        clock = partial(DeviceMoment, torch.get_device_module(device.type).Event)
        with suppress(RuntimeError):  # Intel's older drivers
            earlier = clock()
            _ = clock() - earlier
            return clock
    return None
