"""Reading the files to predict on, beside the model."""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from PIL import Image

from ..engines.description import Description
from ..errors import UserError, first_few
from ..inputs.backlog import Backlog
from ..inputs.bands import Bands
from ..inputs.deep_pixels import PixelRange
from ..inputs.finding import is_text
from ..inputs.frames import Frame, contents_of, read_film, read_pages
from ..inputs.loading import load_image
from ..structures import Size
from .fitting import Fitted, fit

# A file's name, one of its images, and that as the model takes it.
Input = tuple[str, Frame, Fitted]
Keep = Callable[[Image.Image], Image.Image]  # gives what the outputs need of an image
PixelValues = tuple[PixelRange | None, Bands | None]  # how images of over 8 bits are read
T = TypeVar("T")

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
    """The files to predict on.

    Attributes:
        names: all but the text files. Each gives all its images, or is in `unreadable`
        unreadable: the cause for each file that could not be read in full
        stride: of a video, only the frames whose number it divides are read
        live: whether it is a camera, and not files
        say: takes each note that cannot wait for the end, such as that of a camera's break
    """

    live = False

    def __init__(self, root: Path, names: list[str], stride: int = 1) -> None:
        self.root, self.names = root, [name for name in names if not is_text(name)]
        self._texts = [name for name in names if is_text(name)]
        self._numbers = {name: number for number, name in enumerate(self.names)}
        self.unreadable, self.stride = dict[str, str](), stride
        self.say: Callable[[str], object] = print

    def describe(self) -> str:
        """The files in a few words."""
        found = f"{len(self.names):,} in {self.root}"
        if not self._texts:
            return found
        return f"{found}; labels and other text are left aside: {first_few(self._texts)}"

    @property
    def metrics(self) -> dict[str, int]:
        """What it adds to metrics.json, once it has been read."""
        return {}

    @property
    def lines(self) -> dict[str, str]:
        """What it adds to the closing lines, by their titles."""
        return {}

    def progress(self, name: str, frame: Frame) -> tuple[float, str]:
        """How many files come before a frame, with its share of its own, and a note on it."""
        note = "" if frame.number is None else f"frame {frame.number}"
        return self._numbers[name] + frame.share, note

    def video_sizes(self) -> Iterator[Size]:
        """The size of each video's or animation's first frame, where that can be read."""
        for name in self.names:
            with suppress(UserError):
                if contents_of(path := self.root / name).kind in ("video", "animation"):
                    image = next(read_film(path)).image
                    yield image.height, image.width

    def _places(self, values: PixelValues) -> Iterator[tuple[str, Frame | Path, int]]:
        """Each image, and its pixels. A photo comes as its path, for any thread to decode."""
        for name in self.names:
            path = self.root / name
            try:
                kind, pixels = contents_of(path)
                if kind == "photo":
                    yield name, path, pixels
                else:
                    is_stack = kind == "pages"
                    frames = read_pages(path, *values) if is_stack else read_film(path, self.stride)
                    for frame in frames:
                        yield name, frame, frame.image.width * frame.image.height
            except UserError as error:
                self.unreadable[name] = str(error)

    def images(
        self,
        prepare: Callable[[str, Frame], T],
        values: PixelValues,
        at_least: tuple[int, int] | None = None,
        most_pixels: int = _DECODING_PIXELS,
    ) -> Generator[T, None, None]:
        """Yield in order what `prepare` makes of each image and its file's name, in threads.

        A JPEG may come at a reduced size, down to `at_least`.
        """

        def prepared(name: str, place: Frame | Path) -> T | None:
            try:
                if isinstance(place, Path):
                    place = Frame(load_image(place, *values, at_least))
            except UserError as error:
                self.unreadable[name] = str(error)
                return None
            return prepare(name, place)

        backlog = Backlog[T | None](most_pixels)
        for name, place, pixels in self._places(values):
            yield from filter(None, backlog.add(partial(prepared, name, place), pixels))
        yield from filter(None, backlog.finish())

    def read(
        self, model: Description, size: int, keep: Keep, accelerated: bool = False
    ) -> Iterator[list[Input]]:
        """Yield batches of up to `size` images. The next is read while the caller works on one.

        As soon as an image is decoded, its frame holds only what `keep` gives of it.
        """

        def as_input(name: str, frame: Frame) -> Input:
            return name, frame._replace(image=keep(frame.image)), fit(frame.image, model)

        room = _ACCELERATOR_ROOM if accelerated else 1
        inputs = self.images(as_input, model.pixel_values, most_pixels=room * _DECODING_PIXELS)
        next_batch = partial(_batch, inputs, size, room * _BATCH_PIXELS)
        with closing(inputs), ThreadPoolExecutor(1) as reader:
            coming = reader.submit(next_batch)
            while batch := coming.result():
                coming = reader.submit(next_batch)
                yield batch
