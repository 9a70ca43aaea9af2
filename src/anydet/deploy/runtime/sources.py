"""The image and video files that `source=` names."""

import glob
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from anydet.data.discovery.tree import Tree
from anydet.data.settings import DataSettings
from anydet.deploy.runtime.description import Description
from anydet.deploy.runtime.frames import VIDEO_SUFFIXES, Frame, is_film, read_film
from anydet.deploy.runtime.inputs import Fitted, fit, load_image
from anydet.errors import UserError
from anydet.storage.files import IMAGE_SUFFIXES, suffix_of
from anydet.storage.path_lengths import check_length

_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES


def _images_under(root: Path) -> list[Path]:
    folders = Tree(root).folders.items()
    return [folder / n for folder, names in folders for n in names if suffix_of(n) in _SUFFIXES]


def find_images(source: str) -> tuple[Path, list[str]]:
    """Return a folder, and the sorted paths within it. `source` is a file, a folder or a glob."""
    path = Path(os.path.normpath(Path(source).expanduser().absolute()))
    if path.is_file():
        return path.parent, [path.name]
    if path.is_dir():
        root, files = path, _images_under(path)
    else:
        # What exists is taken as it is spelled, so a folder's name may hold brackets.
        root = next(parent for parent in path.parents if parent.is_dir())
        pattern = str(path.relative_to(root))
        if not any(character in pattern for character in "*?["):
            raise UserError(f"source={source} does not exist. Give a file, a folder or a glob.")
        matches = (root / name for name in glob.iglob(pattern, root_dir=root, recursive=True))  # noqa: PTH207
        images = [file for file in matches if suffix_of(file.name) in _SUFFIXES]
        for file in images:
            check_length(file, "Move the images to a shorter folder")
        files = [file for file in images if file.is_file()]
    if not files:
        raise UserError(f"source={source} holds no images. Check the path.")
    names = (str(file.relative_to(root)).replace(os.sep, "/") for file in files)
    return root, sorted(names)


@dataclass
class Source:
    """The files to predict on, and how far their reading has come.

    Attributes:
        done: the number of files that have been started and left behind
        unreadable: the cause for each file that could not be read to its end
    """

    root: Path
    names: list[str]
    done: int = 0
    unreadable: dict[str, str] = field(default_factory=dict)

    def _places(self) -> Iterator[tuple[str, Frame | None]]:
        """A film's frames come in order. A photo comes as None, for any thread to decode."""
        for name in self.names:
            try:
                frames = read_film(self.root / name) if is_film(self.root / name) else [None]
                yield from ((name, frame) for frame in frames)
            except UserError as error:
                self.unreadable[name] = str(error)
            self.done += 1

    def batches(self, data: DataSettings, size: int) -> Iterator[list[tuple[str, Frame]]]:
        """Yield batches. The next one is decoded while the caller works on this one."""

        def decoded(place: tuple[str, Frame | None]) -> tuple[str, Frame] | None:
            name, frame = place
            try:
                return name, frame or Frame(load_image(self.root / name, data))
            except UserError as error:
                self.unreadable[name] = str(error)
                return None

        def read() -> list[tuple[str, Frame] | None]:
            return list(pool.map(decoded, islice(places, size)))

        places = self._places()
        with ThreadPoolExecutor(min(size, 8)) as pool, ThreadPoolExecutor(1) as reader:
            coming = reader.submit(read)
            while batch := coming.result():
                coming = reader.submit(read)
                yield list(filter(None, batch))

    def read(
        self, model: Description, size: int, kept_side: int | None
    ) -> Iterator[list[tuple[str, Frame, Fitted]]]:
        """Yield batches of up to `size` images, each with the model's input."""
        for batch in self.batches(model.data, size):
            yield [(name, frame, fit(frame.image, model)) for name, frame in batch]

    def describe(self) -> str:
        """The files in a few words."""
        return f"{len(self.names):,} in {self.root}"
