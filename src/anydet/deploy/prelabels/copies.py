"""Copies of photos and frames, as files that every labelling tool shows."""

import shutil
from pathlib import Path

from PIL import Image

from anydet.datasets.formats.yolo.project import is_name_file
from anydet.deploy.pictures import free_path
from anydet_runtime.inputs.bands import stored_values
from anydet_runtime.inputs.file_kinds import IMAGE_SUFFIXES, suffix_of
from anydet_runtime.inputs.frames import Frame

_JPEG = ".jpg", ".jpeg"
_SUFFIXES = {"JPEG": _JPEG, "MPO": _JPEG, "PNG": (".png",)}  # of the formats that every tool shows
_LOSSY = "HEIF", "AVIF"


def is_plain(image: Image.Image) -> bool:
    """Whether a tool shows a newly opened image as a model sees it."""
    return image.format in _SUFFIXES and image.mode != "CMYK" and stored_values(image, None) is None


class Copies:
    """Copies images from under `root` to the same places under `folder`."""

    def __init__(self, folder: Path, root: Path, for_yolo: bool = False) -> None:
        self.folder, self.root, self.for_yolo = folder, root, for_yolo
        self._stems: set[str] = set()

    def _free_path(self, name: str, suffixes: tuple[str, ...]) -> Path:
        """A place in the folder with a stem of its own, since label files go by that."""
        path = self.folder / name
        if path.suffix.lower() not in suffixes:
            was_image = suffix_of(path.name) in IMAGE_SUFFIXES
            path = path.with_name(f"{path.stem if was_image else path.name}{suffixes[0]}")

        def is_taken() -> bool:  # YOLO's readers take labels named classes.txt for a class list
            reserved = self.for_yolo and is_name_file(f"{path.stem}.txt")
            return reserved or str(path.with_suffix("")).casefold() in self._stems

        while is_taken():
            path = path.with_stem(f"{path.stem}_{path.suffix[1:]}")
        self._stems.add(str(path.with_suffix("")).casefold())
        path = free_path(path, (path.suffix.lower(),))
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def add(self, name: str, frame: Frame) -> str:
        """Return the copy's name. Any image but a plain JPEG or PNG is written as one, upright."""
        plain = False
        if frame.number is None:
            with Image.open(self.root / name) as image:
                kind, plain = image.format or "", is_plain(image)
            suffixes = _SUFFIXES.get(kind, _JPEG if kind in _LOSSY else (".png",))
        else:  # a video's frame has a time, and a stack's page has none
            name, suffixes = (
                f"{name}_{frame.number:06d}",
                (".png",) if frame.time is None else _JPEG,
            )
        path = self._free_path(name, suffixes)
        if plain:
            shutil.copyfile(self.root / name, path)
        else:
            pixels = frame.image.copy()
            pixels.info = {}  # whose rotation and colour profile are those of the source
            pixels.save(path, quality=95)
        return path.relative_to(self.folder).as_posix()
