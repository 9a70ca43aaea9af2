"""The names in archives, buckets and addresses, which this system may not be able to give a file.

Windows seldom refuses one outright. It writes `10:30.jpg` into a hidden stream of `10`, drops a
final dot, takes `nul.jpg` for a device, and writes `A.jpg` over `a.jpg`.
"""

import re
import sys
import tempfile
import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path, PureWindowsPath
from typing import TypeVar

from anydet_runtime.errors import UserError
from anydet_runtime.inputs.file_kinds import is_hidden, is_image_or_labels
from anydet_runtime.inputs.path_lengths import (
    ROOM_IN_A_FOLDER,
    SHORTER_DATA_FOLDER,
    check_length,
    is_too_long,
)

Key = TypeVar("Key")
Parts = tuple[str, ...]

_WINDOWS = sys.platform == "win32"
_FORBIDDEN = re.compile(
    r'[<>:"|?*\x00-\x1f]|[. ]$|^(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[1-9¹²³]) *(?=\.|$)',
    re.IGNORECASE,
)


def _is_forbidden(name: str) -> bool:
    return _WINDOWS and bool(_FORBIDDEN.search(name))


def safe_parts(name: str) -> tuple[str, ...] | None:
    """The parts of a path that stays inside its folder on every system; None for any other."""
    path = PureWindowsPath(name)  # which knows both separators, and drives
    escapes = path.anchor or any(
        part.rstrip(" ") == ".." or PureWindowsPath(part).drive for part in path.parts
    )
    return None if escapes else path.parts


def local_name(remote_path: str, default: str) -> str:
    """The last part of a remote path, as the name of a copy that no label refers to."""
    name = re.split(r"[/\\]", remote_path.rstrip("/\\"))[-1]
    if not name.strip(". "):
        return default
    return _FORBIDDEN.sub("_", name) if _WINDOWS else name


def _are_one_name(first: str, second: str, folder: Path) -> bool:
    """Letter case, and the two spellings of an accent, count on some disks and not on others."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        Path(scratch, first).touch()
        return Path(scratch, second).exists()


def _check_names(source: object, paths: Iterable[Parts], folder: Path) -> None:
    spellings: dict[tuple[Parts, str], str] = {}
    for parts in dict.fromkeys(path[:n] for path in paths for n in range(1, len(path) + 1)):
        parents, name = parts[:-1], parts[-1]
        if _is_forbidden(name):
            raise UserError(
                f"{source} holds {'/'.join(parts)!r}. Windows allows no name with "
                '< > : " | ? *, with a final dot or space, or of a device, such as AUX or CON.\n'
                "Rename it, in the labels too, or work under WSL2."
            )
        other = spellings.setdefault((parents, unicodedata.normalize("NFC", name).lower()), name)
        if other != name and _are_one_name(other, name, folder):
            raise UserError(
                f"{source} holds both {'/'.join((*parents, other))} and {'/'.join(parts)}, which "
                "are one name on this disk. Rename one, in the labels too."
            )


def local_paths(
    source: object, files: Mapping[Key, str], folder: Path, all_needed: bool = False
) -> dict[Key, Path]:
    """Return where in `folder` the `files` of an archive or a bucket go.

    Images and labels that cannot keep their names are refused, and not renamed: labels refer to
    those names, and folders name classes. Other such files, like `a.jpg:Zone.Identifier`, are
    left out.
    """
    paths, needed = {}, []
    for key, name in files.items():
        if (parts := safe_parts(name)) is None:
            raise UserError(
                f"{source} holds {name}, which would land outside its folder. Rename it."
            )
        path = folder.joinpath(*parts)
        room = max(1, ROOM_IN_A_FOLDER - len(path.name) - 1)  # 1 for the name of a partial copy
        if all_needed or (is_image_or_labels(path.name) and not any(map(is_hidden, parts))):
            check_length(path, SHORTER_DATA_FOLDER, room)
            needed.append(parts)
        elif any(map(_is_forbidden, parts)) or is_too_long(path, room):
            continue
        paths[key] = path
    _check_names(source, needed, folder)
    return paths
