"""What a job is to count: which classes, whether by tracks, and across which lines."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .engines.description import Description
from .engines.engine import Engine
from .errors import UserError, first_few, suggestion
from .predict.sources import Source
from .structures import Limits
from .tracking.lines import Line
from .tracking.video import load_tracker


@dataclass(frozen=True)
class Scope:
    """The keys `classes`, `track` and `lines`. Lines imply tracking, and no classes mean all."""

    classes: tuple[str, ...] = ()
    track: bool = False
    lines: tuple[Line, ...] = ()

    @property
    def tracks(self) -> bool:
        """Whether videos are tracked."""
        return self.track or bool(self.lines)

    def check_source(self, source: Source, cure: str) -> None:
        """Refuse what cannot work with any model. The command `cure` installs the tracker."""
        if not self.tracks:
            return
        load_tracker(cure)
        outside, size = self.lines, None
        for size in source.video_sizes():
            if not (outside := tuple(line for line in outside if not line.enters(size))):
                return
        if size is None:
            raise UserError(
                f"Tracking needs a video, and none can be read among {first_few(source.names)}. "
                "Photos are counted one by one, without track and lines."
            )
        raise UserError(
            f"The line {outside[0]} lies outside the video, which is {size[1]} x {size[0]} pixels. "
            "A line is x1,y1,x2,y2 from the top left corner."
        )

    def open(self, opener: Callable[[Limits], Engine], given: Limits) -> Engine:
        """The engine. A tracker needs the detections below a given threshold too."""
        if self.tracks and given.score_threshold is not None:
            engine = opener(given._replace(score_threshold=None))
            if (engine.description.score_threshold or 0) <= given.score_threshold:
                return engine
        return opener(given)

    def check_classes(self, names: Sequence[str]) -> None:
        """Refuse a class that is not among a model's `names`."""
        for name in self.classes:
            if name not in names:
                near = suggestion(name, names) or suggestion(name.lower(), names)
                raise UserError(
                    f'classes names "{name}", which the model does not know.{near} '
                    f"Its classes are {first_few(names, 100)}."
                )

    def wanted(self, model: Description) -> tuple[str, ...]:
        """The names of the classes to report, in the model's order."""
        names = model.classes.names
        if not model.detects and (self.tracks or self.classes):
            key = "classes" if self.classes else "lines" if self.lines else "track"
            raise UserError(f"{key} is for a model that finds objects, and this is a classifier.")
        self.check_classes(names)
        return tuple(name for name in names if name in self.classes or not self.classes)
