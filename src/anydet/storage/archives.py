"""Unpacking zip archives, with nothing written outside the target folder."""

import shutil
import struct
import zipfile
import zlib
from pathlib import Path

from anydet.console.meter import Meter, side_console
from anydet.storage.file_names import local_paths
from anydet.storage.text_encodings import (
    EAST_ASIAN,
    encoding_of,
    guessed_code_pages,
    wrong_encoding,
)
from anydet_runtime.errors import UserError, first_line

MAX_ARCHIVE_RATIO = 200  # of unpacked to packed size, for contents past 1 GiB
# Windows writes names in its region's DOS code page, and macOS in UTF-8, without saying so.
NAME_ENCODINGS = ("ascii", "utf-8", *EAST_ASIAN, "cp437", "cp737", "cp852", "cp857", "cp866")
_GUESS_FILE = ".encoding-of-names"
_UTF8_FLAG = 0x800
_UNICODE_PATH = 0x7075  # an extra field: a version, the checksum of the stored name, and UTF-8


def _declared_name(member: zipfile.ZipInfo) -> str | None:
    """A member's name, if the archive holds it as Unicode."""
    if member.flag_bits & _UTF8_FLAG:
        return member.filename
    extra = member.extra
    while len(extra) >= 4:
        kind, size = struct.unpack("<HH", extra[:4])
        if kind == _UNICODE_PATH and extra[5:9] == struct.pack("<I", zlib.crc32(_stored(member))):
            return extra[9 : 4 + size].decode("utf-8")
        extra = extra[4 + size :]
    return None


def _stored(member: zipfile.ZipInfo) -> bytes:
    return member.orig_filename.encode("cp437")  # which undoes zipfile's own decoding


def _names(archive: Path, members: list[zipfile.ZipInfo]) -> dict[zipfile.ZipInfo, str]:
    names = {member: name for member in members if (name := _declared_name(member))}
    undeclared = [member for member in members if member not in names]
    encoding = encoding_of(b"\n".join(map(_stored, undeclared)), archive, NAME_ENCODINGS)
    for member in undeclared:
        try:
            names[member] = _stored(member).decode(encoding)
        except UnicodeError as error:
            raise wrong_encoding(f"{archive}, the name {member.filename}", encoding) from error
    return {member: names[member] for member in members}


def code_page_of_names(folder: Path) -> str | None:
    """The code page that was guessed when an archive was unpacked into `folder`, if one was."""
    path = folder / _GUESS_FILE
    return path.read_text(encoding="utf-8") if path.is_file() else None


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
            with guessed_code_pages() as guessed:
                names = _names(archive, members)
            for encoding in guessed:
                (target / _GUESS_FILE).write_text(encoding, encoding="utf-8")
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
