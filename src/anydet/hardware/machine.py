"""Facts about the machine and the installed torch that hold for every vendor."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import torch

from anydet.hardware.windows_devices import pci_identifiers

PCI_DEVICES = Path("/sys/bus/pci/devices")
_DISPLAY_OR_ACCELERATOR = ("0x03", "0x12")


def system_text(path: Path) -> str:
    """Return a file of /proc or /sys, or nothing where there is none."""
    with suppress(OSError):
        return path.read_text(encoding="utf-8", errors="replace").strip()
    return ""


def _pci_devices() -> Iterator[tuple[str, str]]:
    """Yield vendors and classes, as Linux spells them. Linux and Windows list their PCI bus."""
    for device in PCI_DEVICES.glob("*"):
        yield system_text(device / "vendor"), system_text(device / "class")
    for identifier in pci_identifiers():
        if found := re.search(r"ven_(\w{4}).*&cc_(\w+)", identifier.lower()):
            yield f"0x{found[1]}", f"0x{found[2]}"


def has_gpu_from(vendor_id: str) -> bool:
    """Whether one is fitted, with or without its driver. `vendor_id` is as in "0x8086"."""
    return any(
        vendor == vendor_id and kind.startswith(_DISPLAY_OR_ACCELERATOR)
        for vendor, kind in _pci_devices()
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


def torch_requirements(extras: str = "") -> str:
    """pip's arguments for the newest torch that anydet allows.

    With a newer one, installing anydet would replace a vendor's build with PyPI's.
    """
    return f'"torch{extras}<2.15" "torchvision{extras}<0.30"'


def install_command(index: str) -> str:
    """The line that installs torch from one of its vendor indexes."""
    url = f"https://download.pytorch.org/whl/{index}"
    return f"\n  pip install --force-reinstall {torch_requirements()} --index-url {url}"


def gibibytes(size: int) -> str:
    """A number of bytes, as text."""
    return f"{size / 2**30:.0f} GiB"
