"""What the writers of `predict` get: each image with its prediction, and a video's objects."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from ..inputs.frames import Frame
from ..structures import Size
from .coco_results import Result


class Moment(NamedTuple):
    """A video's frame, without its pixels."""

    number: int
    time: float
    timestamp: str | None = None  # a camera's

    @classmethod
    def of(cls, frame: Frame) -> "Moment":
        """When `frame` was."""
        assert frame.number is not None and frame.time is not None
        return cls(frame.number, frame.time, frame.timestamp)


class Track(NamedTuple):
    """An object that has been followed through a video."""

    name: str  # the video's
    id: int  # from 1 in each video
    first: Moment
    last: Moment
    frames: int  # in which it was detected
    best_moment: Moment
    best: Result  # its detection then, whose class is the one that has won its vote


class Crossing(NamedTuple):
    """An object's crossing of a line."""

    name: str  # the video's
    track_id: int
    class_name: str
    line: int  # from 1
    direction: str
    moment: Moment


class Sighting(NamedTuple):
    """A tracked object in one frame."""

    entry: Result
    class_name: str  # by its vote so far
    trail: Sequence[tuple[float, float]]  # its recent centres


class Overlay(NamedTuple):
    """What a tracked frame shows."""

    sightings: Sequence[Sighting]
    lines: Sequence[tuple[Sequence[float], Mapping[str, int]]]  # ends, and crossings by direction


class Predicted(NamedTuple):
    """A photo or a frame, and its entries of predictions.json."""

    name: str  # its file's path within the source
    frame: Frame
    results: list[Result]  # all that the model reports
    objects: list[Result]  # those that count, one for each object; a classifier's one answer
    size: Size | None = None  # of the whole image, where `frame` may hold a smaller copy
    doubt: str | None = None  # why its count cannot be relied on
    overlay: Overlay | None = None  # of a tracked frame, whose objects have a `track_id`

    def of_classes(self, names: Collection[str]) -> "Predicted":
        """With the results of these classes alone."""
        return self._replace(
            results=[each for each in self.results if each["category_name"] in names],
            objects=[each for each in self.objects if each["category_name"] in names],
        )


class Writer(ABC):
    """Writes one kind of output, image by image, so that its memory does not grow with them."""

    @abstractmethod
    def add(self, predicted: Predicted) -> None:
        """Take the next image."""

    def add_track(self, track: Track) -> None:  # noqa: B027
        """Take an object of the current video, once it has gone."""

    def add_crossing(self, crossing: Crossing) -> None:  # noqa: B027
        """Take a crossing in the current video."""

    def close(self) -> None:  # noqa: B027
        """Finish the files. This is called after an error or a Ctrl-C too."""
