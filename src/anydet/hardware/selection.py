"""From the `accelerator`, `precision` and `trainer.devices` keys to what will run."""

from dataclasses import dataclass

from anydet.errors import UserError
from anydet.hardware.backend import Backend
from anydet.hardware.cpu import Cpu
from anydet.hardware.cuda import Cuda
from anydet.hardware.precision import PrecisionName

Devices = int | str | tuple[int, ...]


def all_backends() -> list[Backend]:
    """Best first."""
    return [Cuda(), Cpu()]


@dataclass(frozen=True)
class Hardware:
    backend: Backend
    indices: list[int]  # of this machine's devices
    precision: PrecisionName
    notices: list[str]

    def describe(self) -> str:
        count = f"{len(self.indices)} x " if len(self.indices) > 1 else ""
        return f"{self.backend.name} ({count}{self.backend.describe(self.indices[0])})"


def select_backend(name: str) -> Backend:
    backends = all_backends()
    if name == "auto":
        return next(backend for backend in backends if backend.why_missing() is None)
    for backend in backends:
        if backend.name == name:
            if cause := backend.why_missing():
                raise UserError(f"accelerator={name} is not available: {cause}")
            return backend
    names = ", ".join(backend.name for backend in backends)
    raise UserError(f"accelerator={name} is unknown. Use auto, {names}.")


def _indices(backend: Backend, devices: Devices) -> list[int]:
    present = backend.device_count()
    if devices in ("auto", -1, "-1"):
        return list(range(present))
    if isinstance(devices, str) and not devices.isdigit():
        raise UserError(f"trainer.devices={devices} is not a count, a list such as [0,2], or auto.")
    indices = list(devices) if isinstance(devices, tuple) else list(range(int(devices)))
    if not indices or min(indices) < 0 or len(set(indices)) < len(indices):
        raise UserError(f"trainer.devices={devices} must name at least one device, each once.")
    if max(indices) >= present and not isinstance(backend, Cpu):
        raise UserError(
            f"trainer.devices={devices} asks for more than the {present} {backend.name} "
            "device(s) found. Lower it, or use trainer.devices=auto."
        )
    return indices


def select_hardware(accelerator: str, precision: str, devices: Devices = 1) -> Hardware:
    backend = select_backend(accelerator)
    notices = backend.prepare()
    indices = _indices(backend, devices)
    chosen: PrecisionName
    match precision:
        case "auto":
            native = all(backend.runs_natively("bf16", index) for index in indices)
            chosen = "bf16" if native else "fp32"
        case "fp32" | "bf16" | "fp16":
            chosen = precision
        case _:
            raise UserError(f"precision={precision} is unknown. Use auto, fp32, bf16 or fp16.")
    if chosen != "fp32" and not backend.runs_natively(chosen, indices[0]):
        notices.append(f"This device emulates {chosen}, so precision=fp32 is faster on it.")
    return Hardware(backend, indices, chosen, notices)
