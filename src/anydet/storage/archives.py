"""Unpacking zip archives, with nothing written outside the target folder."""

import shutil
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from anydet.errors import UserError, first_line
from anydet.meter import Meter, side_console
from anydet.storage.file_names import local_paths

MAX_ARCHIVE_RATIO = 200  # of unpacked to packed size, for contents past 1 GiB


def safe_parts(name: str) -> tuple[str, ...] | None:
    """The parts of a path that stays inside its folder on every system; None for any other."""
    path = PureWindowsPath(name)  # which knows both separators, and drives
    escapes = path.anchor or any(
        part.rstrip(" ") == ".." or PureWindowsPath(part).drive for part in path.parts
    )
    return None if escapes else path.parts


def _name(member: zipfile.ZipInfo) -> str:
    if not member.flag_bits & 0x800:  # macOS writes UTF-8 without saying so
        with suppress(UnicodeError):
            return member.filename.encode("cp437").decode("utf-8")
    return member.filename


def _check_size(archive: Path, members: list[zipfile.ZipInfo], target: Path) -> None:
    size, free = sum(member.file_size for member in members), shutil.disk_usage(target).free
    if size > max(2**30, MAX_ARCHIVE_RATIO * archive.stat().st_size):
        raise UserError(
            f"{archive} would unpack to {size / 2**30:.1f} GiB, past the limit of "
            f"{MAX_ARCHIVE_RATIO} times its size. If you trust it, unpack it yourself."
        )
    if size > free:
        raise UserError(
            f"{archive} needs {size / 2**30:.1f} GiB, and {target} has {free / 2**30:.1f} free. "
            "Free some space."
        )


def unpack(archive: Path, target: Path) -> None:
    """Links in the archive become plain files, so none can lead a later member outside."""
    try:
        target.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(archive) as opened:
            members = [m for m in opened.infolist() if not m.filename.endswith(("/", "\\"))]
            _check_size(archive, members, target)
            names = {}
            for member in members:
                if (parts := safe_parts(_name(member))) is None:
                    raise UserError(
                        f"{archive} holds {member.filename}, which would land outside its "
                        "folder. Pack the data again."
                    )
                names[member] = parts
            places = local_paths(archive, names, target)
            with Meter(side_console(), f"unpacking {archive.name}", len(places)) as meter:
                for done, (member, path) in enumerate(places.items(), 1):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    with opened.open(member) as packed, path.open("wb") as file:
                        shutil.copyfileobj(packed, file)
                    meter.update(done)
    except (OSError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise UserError(
            f"{archive} cannot be unpacked: {first_line(error)}. Copy it again, or unpack it."
        ) from error
