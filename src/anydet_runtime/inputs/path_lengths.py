"""Windows' limit on the length of a path. Past it, Windows says that a file does not exist."""

import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from ..errors import UserError

_LONGEST = 259  # MAX_PATH, less its final NUL
_SETTINGS = r"SYSTEM\CurrentControlSet\Control\FileSystem"

ROOM_IN_A_FOLDER = 12  # Windows makes a folder only where a name of 8.3 characters fits in it
SHORTER_DATA_FOLDER = "Use a shorter folder (ANYDET_CACHE moves the cache)"


@cache
def paths_are_limited() -> bool:
    """Whether this is Windows without long paths."""
    if sys.platform != "win32":
        return False
    import winreg

    with suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, _SETTINGS) as key:
        return not winreg.QueryValueEx(key, "LongPathsEnabled")[0]
    return True


def is_too_long(path: Path, room: int = 0) -> bool:
    """`room` is the number of characters that must still fit after `path`."""
    if not paths_are_limited():
        return False
    whole = os.path.abspath(path)  # noqa: PTH100
    length = len(whole.encode("utf-16-le", "surrogatepass")) // 2
    return length + room > _LONGEST and not whole.startswith("\\\\?\\")


def check_length(path: Path, cure: str, room: int = 0) -> None:
    """Refuse a path that leaves no `room` for further characters."""
    if is_too_long(path, room):
        raise UserError(
            f"{path.absolute()} is too long for Windows, where it may have {_LONGEST - room} "
            f"characters.\n{cure}, or lift the limit as an administrator:\n"
            f"  reg add HKLM\\{_SETTINGS} /v LongPathsEnabled /t REG_DWORD /d 1 /f"
        )
