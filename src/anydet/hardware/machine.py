"""Facts about the machine and the installed torch that hold for every vendor."""

from contextlib import suppress
from pathlib import Path

import torch

PCI_DEVICES = Path("/sys/bus/pci/devices")
_DISPLAY_OR_ACCELERATOR = ("0x03", "0x12")


def system_text(path: Path) -> str:
    """Return a file of /proc or /sys, or nothing where there is none."""
    with suppress(OSError):
        return path.read_text(encoding="utf-8", errors="replace").strip()
    return ""


def has_gpu_from(vendor_id: str) -> bool:
    """Only Linux shows its PCI bus this way."""
    return any(
        system_text(device / "vendor") == vendor_id
        and system_text(device / "class").startswith(_DISPLAY_OR_ACCELERATOR)
        for device in PCI_DEVICES.glob("*")
    )


def torch_build() -> str:
    """As in "torch 2.14.1 is a CUDA 13.0 build"."""
    if torch.version.hip:
        kind = f"a ROCm {torch.version.hip}"
    elif torch.version.cuda:
        kind = f"a CUDA {torch.version.cuda}"
    else:
        kind = "an XPU" if torch.version.xpu else "a CPU-only"
    return f"torch {torch.__version__} is {kind} build"


def install_command(index: str) -> str:
    url = f"https://download.pytorch.org/whl/{index}"
    return f"\n  pip install --force-reinstall torch torchvision --index-url {url}"


def gibibytes(size: int) -> str:
    return f"{size / 2**30:.0f} GiB"
