"""From the detections in a video's frames to its objects and their crossings."""

from collections import Counter, deque
from collections.abc import Collection
from dataclasses import dataclass, field
from importlib import import_module
from itertools import count

import numpy as np

from ..counting import CountRule, overlaps_of, repeats_among
from ..errors import UserError, first_line
from ..outputs.coco_results import Result
from ..outputs.predicted import Crossing, Moment, Predicted, Track
from ..structures import Size
from .candidates import Candidate, proofs_needed
from .lines import Line, Point

_WEAK_SHARE = 0.5  # of its threshold, from which a detection may continue a track
# Two boxes of one object jitter about the IoU at which they count once. To count for a track, a
# box must stay so far below that.
_IOU_MARGIN = 0.1
_USUAL_STEP = 1 / 25  # in seconds, until a video has shown its own


def load_tracker(cure: str) -> None:
    """Import the tracker, or stop with what is missing. `cure` is the command that installs it."""
    try:
        import_module(".matching", __package__)
    except ModuleNotFoundError as error:
        raise UserError(f"Tracking needs {error.name}. Install it: {cure}") from error
    except ImportError as error:  # it depends on the OpenCV that opens windows
        raise UserError(
            f"Tracking cannot load OpenCV ({first_line(error)}). On a machine without a desktop, "
            "run: pip uninstall -y opencv-python && pip install opencv-python-headless"
        ) from error


@dataclass
class Held:
    """A frame that waits until its tracks have turned out to be objects, or flickers."""

    predicted: Predicted
    turn: int
    seen: list[tuple[Result, Candidate, tuple[Point, ...]]]  # with each one's trail
    tracks: list[Track] = field(default_factory=list)  # that have ended by then
    crossings: list[Crossing] = field(default_factory=list)
    totals: Counter[tuple[int, str]] = field(default_factory=Counter)  # by line and direction


@dataclass(frozen=True)
class Tracking:
    """How to track.

    Attributes:
        names, rule: all of the model's classes, and what counts as an object
        live: whether a crossing is reported at once, and not when its object's vote is over
    """

    names: tuple[str, ...]
    rule: CountRule
    lines: tuple[Line, ...] = ()
    live: bool = False


class Video:
    """The tracks of one video. All classes are followed, since an object's may flicker."""

    def __init__(self, name: str, size: Size, tracking: Tracking, wanted: Collection[str]) -> None:
        from .matching import Matcher

        self.tracking, self.name, self._size, self._wanted = tracking, name, size, wanted
        self._matcher, self._ids = Matcher(size), count(1)
        self._labels = {name: label for label, name in enumerate(tracking.names)}
        weak = tuple(_WEAK_SHARE * each for each in tracking.rule.thresholds)
        self._weak_rule = tracking.rule._replace(thresholds=weak)
        self._open: dict[int, Candidate] = {}
        self._held, self._totals = deque[Held](), Counter[tuple[int, str]]()
        self._turn, self._time, self._clock, self._step = -1, 0.0, 0.0, _USUAL_STEP
        self.others = Counter[str]()  # the objects of classes that are not wanted

    def _advance(self, time: float) -> None:
        """The clock follows the frames' times, but goes on where those jump back."""
        if self._turn >= 0 and time > self._time:
            self._step = time - self._time
        self._turn, self._time, self._clock = self._turn + 1, time, self._clock + self._step

    def _matches(self, predicted: Predicted) -> list[tuple[Result, bool, int]]:
        """The detections that have a track, best first, with whether they count and its key."""
        results, counted = predicted.results, set(map(id, predicted.objects))
        boxes = np.array([each["bbox"] for each in results], float).reshape(-1, 4)
        has_area = np.isfinite(boxes).all(1) & (boxes[:, 2:] > 0).all(1)
        boxes[:, 2:] += boxes[:, :2]
        scores = np.array([each["score"] for each in results])
        labels = np.array([self._labels[each["category_name"]] for each in results], int)
        strong = np.array([id(each) in counted for each in results], bool)
        used = np.flatnonzero(has_area & (strong | self._weak_rule.counted(boxes, scores, labels)))
        overlaps = overlaps_of(boxes[strong])
        overlaps = overlaps._replace(ious=(overlaps.ious + _IOU_MARGIN).clip(max=1))
        strong[strong] = ~repeats_among(overlaps, labels[strong], self._weak_rule.same_object_ious)
        confirmed = {key for key, each in self._open.items() if each.id}
        keys = self._matcher.match(boxes[used], strong[used], self._clock, confirmed)
        return [(results[used[n]], bool(strong[used[n]]), keys[n]) for n in sorted(keys)]

    def _take_crossings(self, candidate: Candidate, held: Held) -> None:
        crossings = candidate.take_crossings()
        if candidate.class_name in self._wanted:
            held.crossings += crossings
            self._totals.update((each.line, each.direction) for each in crossings)

    def _end(self, key: int, held: Held) -> None:
        candidate = self._open.pop(key)
        if candidate.id is None:
            return
        track = candidate.end()
        self._take_crossings(candidate, held)
        if candidate.class_name in self._wanted:
            held.tracks.append(track)
        else:
            self.others[candidate.class_name] += 1

    def _note_totals(self, held: Held) -> None:
        held.totals = self._totals.copy()
        for each in self._open.values():
            if each.id and each.passages and each.class_name in self._wanted:
                held.totals.update((line, passage.direction) for line, passage in each.passages)

    def add(self, predicted: Predicted) -> list[Held]:
        """Take the next frame, and return those that need wait no longer."""
        moment = Moment.of(predicted.frame)
        self._advance(moment.time)
        turn, clock, needed = self._turn, self._clock, proofs_needed(self._step)
        self._held.append(held := Held(predicted, turn, []))
        for entry, counts, key in self._matches(predicted):
            if key not in self._open:
                self._open[key] = Candidate(self.name, moment, self._size, self.tracking.lines)
            candidate = self._open[key]
            candidate.see(entry, counts, moment, turn, clock)
            held.seen.append((entry, candidate, tuple(point for _, point in candidate.trail)))
            if candidate.id is None and candidate.is_proven(turn, needed):
                candidate.id = next(self._ids)
            if candidate.id and self.tracking.live and candidate.class_name in self._wanted:
                self._take_crossings(candidate, held)
        for key in [key for key, each in self._open.items() if each.is_over(turn, clock, needed)]:
            self._end(key, held)
            self._matcher.drop(key)
        self._note_totals(held)

        undecided, ready = {each for each in self._open.values() if each.id is None}, []
        while len(self._held) > 1 and (  # the last one stays for the tracks that the end closes
            self._held[0].turn <= turn - 2 * needed
            or undecided.isdisjoint(candidate for _, candidate, _ in self._held[0].seen)
        ):
            ready.append(self._held.popleft())
        return ready

    def finish(self) -> list[Held]:
        """End all tracks, and return the remaining frames."""
        if self._held:
            for key in list(self._open):
                self._end(key, self._held[-1])
            self._note_totals(self._held[-1])
        return list(self._held)
