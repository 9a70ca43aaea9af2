"""What a file holds: one photo, the pages of a stack, or the frames of a video or an animation."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple

from PIL import Image

from ..errors import UserError, first_few
from .bands import Bands
from .deep_pixels import PixelRange
from .file_kinds import IMAGE_SUFFIXES, suffix_of
from .loading import load_image
from .pages import PAGE_ERRORS, has_several_pages, page_numbers
from .photos import DECODE_ERRORS, why_unreadable
from .video_damage import USUAL_RATE
from .videos import VIDEO_SUFFIXES, video_frames

_ANIMATED_FORMATS = ("GIF", "PNG", "WEBP", "AVIF")
# Not TIFF: a camera raw file or a microscope's slide is one too, and may start with its thumbnail.
_UNDER_ANY_NAME = (*_ANIMATED_FORMATS, "JPEG", "JPEG2000", "HEIF", "BMP", "PPM")


class Frame(NamedTuple):
    """An upright RGB image. A page has no time, and a photo no number either."""

    image: Image.Image
    number: int | None = None  # from 0
    time: float | None = None  # in seconds from the first frame
    timestamp: str | None = None  # when a camera took it, in ISO 8601
    share: float = 0.0  # of its video that comes before it, where the length is known


class Contents(NamedTuple):
    """What a file's header says that it holds."""

    kind: Literal["photo", "pages", "animation", "video"]
    pixels: int = 0  # of a photo


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except PAGE_ERRORS as error:
        raise UserError(f"{path} cannot be read: {why_unreadable(error)}.") from error


def _image_contents(image: Image.Image) -> Contents:
    if not has_several_pages(image):
        return Contents("photo", image.width * image.height)
    return Contents("animation" if image.format in _ANIMATED_FORMATS else "pages")


def contents_of(path: Path) -> Contents:
    """A file that is no image is taken for a video, whatever its name. Reading it will tell."""
    suffix = suffix_of(path.name)
    if path.exists() and not path.is_file():  # reading a pipe would never end
        raise UserError(f"{path} cannot be read: it is a closed folder, a pipe or a device.")
    if suffix in IMAGE_SUFFIXES:
        with _opened(path) as image:
            return _image_contents(image)
    if suffix not in VIDEO_SUFFIXES:
        with suppress(*DECODE_ERRORS), Image.open(path, formats=_UNDER_ANY_NAME) as image:
            return _image_contents(image)
    return Contents("video")


def _animation_frames(path: Path, stride: int) -> Iterator[Frame]:
    with _opened(path) as animation:
        time = 0.0
        for number in page_numbers(animation):
            animation.load()  # WebP learns a frame's duration only now
            if number % stride == 0:
                yield Frame(load_image(animation.convert("RGBA")), number, time)
            time += animation.info.get("duration", 0) / 1000 or 1 / USUAL_RATE


def read_film(path: Path, stride: int = 1) -> Iterator[Frame]:
    """Yield each `stride`th frame of a video or an animation. Then raise UserError for any loss."""
    if contents_of(path).kind == "animation":
        return _animation_frames(path, stride)
    frames = video_frames(path, stride)
    return (Frame(image, number, time, share=share) for image, number, time, share in frames)


def read_pages(path: Path, pixel_range: PixelRange | None, bands: Bands | None) -> Iterator[Frame]:
    """Yield a stack's pages. Then raise UserError if any were left out."""
    damaged = []
    with _opened(path) as stack:
        for number in page_numbers(stack):
            try:
                page = load_image(stack, pixel_range, bands)
            except UserError:
                damaged.append(str(number))
            else:
                yield Frame(page.copy() if page is stack else page, number)
    if damaged:
        raise UserError(f"{path} cannot be read in full: page {first_few(damaged)} is damaged.")
