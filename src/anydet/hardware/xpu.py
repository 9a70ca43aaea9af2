"""Intel GPUs, which Lightning does not know. These classes work in any Trainer:

Trainer(strategy=SingleXPUStrategy(), devices=1, plugins=XPUMixedPrecision("bf16"))
Trainer(strategy=XPUDDPStrategy(), devices=4, plugins=XPUMixedPrecision("bf16"))
"""

from anydet.hardware.backends.xpu import (
    SingleXPUStrategy,
    XPUAccelerator,
    XPUDDPStrategy,
    XPUMixedPrecision,
)

__all__ = ["SingleXPUStrategy", "XPUAccelerator", "XPUDDPStrategy", "XPUMixedPrecision"]
