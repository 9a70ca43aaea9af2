"""Reading the files to predict on, beside the model."""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

from anydet.datasets.settings import DataSettings
from anydet.deploy.runtime.description import Description
from anydet.deploy.runtime.inputs import Fitted, fit
from anydet.reports.drawing import shrunk
from anydet_runtime.errors import UserError, first_few
from anydet_runtime.inputs.backlog import Backlog
from anydet_runtime.inputs.finding import is_text
from anydet_runtime.inputs.frames import Frame, contents_of, read_film, read_pages
from anydet_runtime.inputs.loading import load_image

Input = tuple[
    str, Frame, Fitted
]  # a file's name, one of its images, and that as the model takes it

_DECODING_PIXELS = 26_000_000  # Pillow takes four bytes for each, and eight while it turns a photo
_BATCH_PIXELS = 12_000_000
_ACCELERATOR_ROOM = 4  # times those, to keep it busy


def _batch(inputs: Iterator[Input], size: int, most_pixels: int) -> list[Input]:
    """Up to `size` images, and fewer if they are large."""
    batch, pixels = list[Input](), 0
    while len(batch) < size and pixels < most_pixels and (each := next(inputs, None)):
        _, frame, fitted = each
        batch.append(each)
        pixels += frame.image.width * frame.image.height + fitted.pixels
    return batch


class Source:
    """The files to predict on, and how far their reading has come.

    Attributes:
        names: all but the text files. Each gives all its images, or is in `unreadable`
        done: the number of files that have been started and left behind
        unreadable: the cause for each file that could not be read in full
    """

    def __init__(self, root: Path, names: list[str]) -> None:
        self.root, self.names = root, [name for name in names if not is_text(name)]
        self._texts = [name for name in names if is_text(name)]
        self.done, self.unreadable = 0, dict[str, str]()

    def describe(self) -> str:
        """The files in a few words."""
        found = f"{len(self.names):,} in {self.root}"
        if not self._texts:
            return found
        return f"{found}; labels and other text are left aside: {first_few(self._texts)}"

    def _places(self, data: DataSettings) -> Iterator[tuple[str, Frame | Path, int]]:
        """Each image, and its pixels. A photo comes as its path, for any thread to decode."""
        for name in self.names:
            path = self.root / name
            try:
                kind, pixels = contents_of(path)
                if kind == "photo":
                    yield name, path, pixels
                else:
                    for frame in (
                        read_pages(path, *data.pixel_values) if kind == "pages" else read_film(path)
                    ):
                        yield name, frame, frame.image.width * frame.image.height
            except UserError as error:
                self.unreadable[name] = str(error)
            self.done += 1

    def _input(
        self, name: str, place: Frame | Path, model: Description, kept_side: int | None
    ) -> Input | None:
        try:
            frame = (
                Frame(load_image(place, *model.data.pixel_values))
                if isinstance(place, Path)
                else place
            )
        except UserError as error:
            self.unreadable[name] = str(error)
            return None
        fitted = fit(frame.image, model)
        if kept_side:
            frame = frame._replace(image=shrunk(frame.image, kept_side))
        return name, frame, fitted

    def _inputs(
        self, model: Description, kept_side: int | None, most_pixels: int
    ) -> Generator[Input, None, None]:
        backlog = Backlog[Input | None](most_pixels)
        for name, place, pixels in self._places(model.data):
            job = partial(self._input, name, place, model, kept_side)
            yield from filter(None, backlog.add(job, pixels))
        yield from filter(None, backlog.finish())

    def read(
        self, model: Description, size: int, kept_side: int | None, accelerated: bool = False
    ) -> Iterator[list[Input]]:
        """Yield batches of up to `size` images. The next is read while the caller works on one.

        Each image is shrunk as it is decoded: its frame keeps a long side of at most `kept_side`.
        """
        room = _ACCELERATOR_ROOM if accelerated else 1
        inputs = self._inputs(model, kept_side, room * _DECODING_PIXELS)
        next_batch = partial(_batch, inputs, size, room * _BATCH_PIXELS)
        with closing(inputs), ThreadPoolExecutor(1) as reader:
            coming = reader.submit(next_batch)
            while batch := coming.result():
                coming = reader.submit(next_batch)
                yield batch
