"""One image with its prediction, as every writer of `predict` gets it."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from ..inputs.frames import Frame
from ..structures import Size
from .coco_results import Result


class Predicted(NamedTuple):
    """A photo or a frame, and its entries of predictions.json."""

    name: str  # its file's path within the source
    frame: Frame
    results: list[Result]  # all that the model reports
    objects: list[Result]  # those that count, one for each object; a classifier's one answer
    size: Size | None = None  # of the whole image, where `frame` may hold a smaller copy
    doubt: str | None = None  # why its count cannot be relied on


class Writer(ABC):
    """Writes one kind of output, image by image, so that its memory does not grow with them."""

    @abstractmethod
    def add(self, predicted: Predicted) -> None:
        """Take the next image."""

    def close(self) -> None:  # noqa: B027
        """Finish the files. This is called after an error or a Ctrl-C too."""
