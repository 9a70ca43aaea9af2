import pytest

from anydet.hardware import machine
from anydet.hardware.selection import select_backend


@pytest.mark.parametrize(("vendor", "name"), [("8086", "xpu"), ("1002", "rocm"), ("10DE", "cuda")])
def test_auto_names_a_gpu_that_windows_lists(monkeypatch, tmp_path, vendor, name):
    if select_backend("auto")[0].name != "cpu":
        pytest.skip("this machine has a usable accelerator")
    identifiers = [
        rf"PCI\VEN_{vendor}&DEV_0300&SUBSYS_03001200&REV_03",
        rf"PCI\VEN_{vendor}&DEV_0300&CC_040300",  # a sound card
        r"PCI\VEN_1A03&DEV_2000&CC_0300",  # another vendor's display adapter
        r"PCI\CC_0300",
    ]
    monkeypatch.setattr(machine, "PCI_DEVICES", tmp_path)
    monkeypatch.setattr(machine, "pci_identifiers", lambda: identifiers)
    assert select_backend("auto")[1] == []
    identifiers.append(rf"PCI\VEN_{vendor}&DEV_56A0&CC_030000")
    (notice,) = select_backend("auto")[1]
    assert f"a GPU for accelerator={name}" in notice
