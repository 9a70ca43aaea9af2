"""Labels that were drawn on the upright photo, beside a size that lacks its EXIF rotation.

Label Studio's COCO export is like that: the browser turns a photo, and the exporter does not.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TypeVar

from PIL import Image

from anydet_runtime.inputs.photos import DECODE_ERRORS, orientation
from anydet_runtime.structures import Size

Id = TypeVar("Id")

_SAMPLE = 100
_SLACK = 2  # pixels


def _lacks_rotation(file: str, size: Size) -> bool:
    with suppress(*DECODE_ERRORS), Image.open(file) as image:
        is_stored_size = (image.height, image.width) == size and image.height != image.width
        # Looking for a PNG's EXIF would decode it.
        return is_stored_size and "exif" in image.info and orientation(image) >= 5
    return False


def labelled_upright(
    images: Mapping[Id, tuple[str, Size]], box_ends: Iterable[tuple[Id, float, float]], likely: bool
) -> set[Id]:
    """The images whose recorded height and width must be swapped.

    One tool wrote them all, so they are judged together: none, if a box fits only as recorded.

    Args:
        images: each image's file and recorded size
        box_ends: each box's image, right edge and bottom edge
        likely: the tool is known to do this, so no box has to prove it
    """
    sample = list(images.values())[:: len(images) // _SAMPLE + 1]
    if not (likely or any(_lacks_rotation(*image) for image in sample)):
        return set()
    turned = {key for key, image in images.items() if _lacks_rotation(*image)}
    for key, right, bottom in box_ends if turned else ():
        if key in turned:
            height, width = images[key][1]
            fits_recorded = right <= width + _SLACK and bottom <= height + _SLACK
            fits_upright = right <= height + _SLACK and bottom <= width + _SLACK
            if fits_recorded and not fits_upright:
                return set()
            likely = likely or (fits_upright and not fits_recorded)
    return turned if likely else set()
