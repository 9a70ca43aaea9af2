"""The PCI devices that Windows lists, from SetupAPI.

The registry lists them too, but also keeps every card that has since been taken out.
"""

import ctypes
import sys
from ctypes import wintypes
from itertools import count

_PRESENT, _ALL_CLASSES = 2, 4  # DIGCF_*; a card that lacks its driver has no class
_HARDWARE_IDS, _COMPATIBLE_IDS = 1, 2  # SPDRP_*
_INVALID_HANDLE = wintypes.HANDLE(-1).value


class _Device(ctypes.Structure):
    """SP_DEVINFO_DATA."""

    _fields_ = (
        ("size", wintypes.DWORD),
        ("class_guid", wintypes.BYTE * 16),
        ("instance", wintypes.DWORD),
        ("reserved", wintypes.WPARAM),
    )


def pci_identifiers() -> list[str]:
    r"""Those of every device that is present, such as `PCI\VEN_8086&DEV_56A0&CC_0300`."""
    identifiers: list[str] = []
    if sys.platform == "win32":
        api = ctypes.WinDLL("setupapi")
        api.SetupDiGetClassDevsW.restype = wintypes.HANDLE
        devices = wintypes.HANDLE(
            api.SetupDiGetClassDevsW(None, "PCI", None, _PRESENT | _ALL_CLASSES)
        )
        if devices.value == _INVALID_HANDLE:
            return []
        device = ctypes.byref(_Device(ctypes.sizeof(_Device)))
        for number in count():
            if not api.SetupDiEnumDeviceInfo(devices, number, device):
                break
            for kind in (_HARDWARE_IDS, _COMPATIBLE_IDS):
                text = ctypes.create_unicode_buffer(1024)  # REGSTR_VAL_MAX_HCID_LEN
                api.SetupDiGetDeviceRegistryPropertyW(
                    devices, device, kind, None, text, ctypes.sizeof(text), None
                )
                identifiers += filter(None, ctypes.wstring_at(text, len(text)).split("\0"))
        api.SetupDiDestroyDeviceInfoList(devices)
    return identifiers
