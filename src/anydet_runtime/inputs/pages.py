"""The pages or frames of an image file, without its previews."""

import re
from collections.abc import Iterator
from itertools import count, islice

from PIL import Image
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import TiffImageFile

from .photos import DECODE_ERRORS, has_further_pages

PAGE_ERRORS = (*DECODE_ERRORS, TypeError, IndexError, KeyError)  # from seeking in a damaged file
_PREVIEW_OR_MASK = 0b101  # bits of a TIFF's NewSubfileType


def _tiff_pages(image: TiffImageFile) -> Iterator[int]:
    # ImageJ writes only the first page's header if a stack passes 4 GB.
    listed = re.match(r"ImageJ=.*\nimages=(\d+)", str(image.tag_v2.get(Tag.ImageDescription)))
    number = 0
    for place in count():
        try:
            image.seek(place)
        except EOFError:
            break
        except PAGE_ERRORS as error:
            raise ValueError(f"page {number} and any later ones are damaged or unknown") from error
        if not (place and image.tag_v2.get(Tag.NewSubfileType, 0) & _PREVIEW_OR_MASK):
            yield number
            number += 1
    if listed and number < int(listed[1]):
        raise ValueError(f"only {number} of its {listed[1]} pages have a header")


def page_numbers(image: Image.Image) -> Iterator[int]:
    """Seek to each page in turn, and yield its number. Raises one of `PAGE_ERRORS` at a break."""
    if isinstance(image, TiffImageFile):
        yield from _tiff_pages(image)
        return
    for number in range(image.n_frames if has_further_pages(image) else 1):  # type: ignore[attr-defined]
        image.seek(number)
        yield number


def has_several_pages(image: Image.Image) -> bool:
    """Whether a newly opened image has a second page, even a damaged one. If not, it is rewound."""
    if not isinstance(image, TiffImageFile):
        return has_further_pages(image)
    try:
        several = len(list(islice(_tiff_pages(image), 2))) > 1
    except ValueError:
        return True
    image.seek(0)
    return several
