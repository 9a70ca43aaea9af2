"""This process's use of the machine's own memory."""

import ctypes
import os
import platform
import sys
from pathlib import Path

import psutil

from anydet.base.process_state import HUGE_PAGES
from anydet.hardware.machine import system_text

_MXFAST, _TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = 1, -1, -3, -4  # glibc's numbers for these
_LARGE_BLOCK, _USUAL_MMAP_MAX = 4 * 2**20, 65_536


def _tensors_get_huge_pages() -> bool:
    mode = system_text(HUGE_PAGES)
    return os.environ.get("THP_MEM_ALLOC_ENABLE") == "1" and bool(mode) and "[never]" not in mode


def keep_freed_memory(compact: bool = False) -> None:
    """Make glibc keep freed memory for the next step. A user's own settings are left alone.

    By default it hands large blocks back, and faulting their pages in again costs a CPU step 5 to
    15% of its time.

    Args:
        compact: where Linux has huge pages, which fault in faster, still hand back a large block
            that fitted no gap in the heap. A detector's step leaves many gaps, and needs a fifth
            less memory that way.
    """
    chosen = any(name.startswith(("MALLOC_MMAP", "MALLOC_TRIM")) for name in os.environ)
    if platform.libc_ver()[0] != "glibc" or chosen:
        return
    library = ctypes.CDLL(None)
    library.mallopt(_MMAP_MAX, _USUAL_MMAP_MAX if compact and _tensors_get_huge_pages() else 0)
    library.mallopt(_MMAP_THRESHOLD, _LARGE_BLOCK)
    library.mallopt(_TRIM_THRESHOLD, -1)
    library.mallopt(_MXFAST, 0)  # small freed blocks would keep large ones from merging


def peak_resident_bytes() -> int:
    """The most memory that this process has held."""
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    # On Linux, `getrusage` starts from the peak of the parent process.
    if line := system_text(Path("/proc/self/status")).partition("VmHWM:")[2]:
        return 1024 * int(line.split()[0])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def limit_to_available(processes: int) -> None:
    """Make an allocation fail where Linux would swap, or kill some process to make room."""
    if sys.platform == "linux":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        room = int(0.9 * psutil.virtual_memory().available) // processes
        limit = psutil.Process().memory_info().data + room
        if soft == resource.RLIM_INFINITY or limit < soft:
            resource.setrlimit(resource.RLIMIT_DATA, (limit, hard))
