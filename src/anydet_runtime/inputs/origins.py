"""Finding an image again for drawing, at a cost in memory that does not grow with their number."""

import os
import threading
import zlib
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary, ref

import numpy as np
from PIL import Image

from ..errors import UserError
from .bands import Bands
from .deep_pixels import PixelRange
from .loading import ImageInput, load_image

_MOST_PIXELS, _MOST_IMAGES = 16_000_000, 256  # of all copies; Pillow takes four bytes a pixel

# An entry goes with its origin, or when newer ones need its room.
_copies: "WeakKeyDictionary[Origin, Image.Image]" = WeakKeyDictionary()
_turn = threading.Lock()


def _fingerprint(image: Image.Image) -> tuple[tuple[int, int], int]:
    return image.size, zlib.crc32(image.resize((64, 64), Image.Resampling.NEAREST).tobytes())


class Origin:
    """Where an `image` came from: its file, or the caller's object for as long as that lives.

    `values` are the pixel range and the bands that it was read with.
    """

    def __init__(
        self, source: ImageInput, image: Image.Image, values: tuple[PixelRange | None, Bands | None]
    ) -> None:
        self.file = Path(source).absolute() if isinstance(source, str | os.PathLike) else None
        self._object = ref(source) if isinstance(source, np.ndarray | Image.Image) else None
        self._values, self._fingerprint = values, _fingerprint(image)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_object": None}  # a weak reference cannot be pickled

    def keep(self, copy: Image.Image) -> None:
        """Hold a copy of the image, which may be smaller, in place of the oldest ones."""
        with _turn:
            _copies[self], room = copy, _MOST_PIXELS
            for age, (origin, image) in enumerate(reversed(list(_copies.items()))):
                room -= image.width * image.height
                if room < 0 or age >= _MOST_IMAGES:
                    del _copies[origin]

    def image(self) -> Image.Image:
        """The image or its copy. Raises `UserError` if it is gone, or has changed."""
        if copy := _copies.get(self):
            return copy
        source = self._object() if self._object else self.file
        if source is None:
            raise UserError(
                "This prediction's image is gone, since only the latest ones are kept. "
                "Give it as draw(image)."
            )
        image = load_image(source, *self._values)
        if _fingerprint(image) != self._fingerprint:
            raise UserError(
                f"{self.file or 'The image'} has changed since its prediction. "
                "Give the original as draw(image)."
            )
        return image

    def given_again(self, source: ImageInput) -> Image.Image:
        """Read what the caller gives for this image, in the same way."""
        return load_image(source, *self._values)
