"""counts.csv and crossing_counts.csv, which have a total and a column for each class."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from .csv_files import as_csv
from .predicted import Crossing, Predicted, Track, Writer
from .tables import place_columns, place_of


class _Totals:
    """A table of counts by class, whose last rows can be revised while their video goes on."""

    def __init__(self, path: Path, first: Sequence[str], names: Sequence[str]) -> None:
        self._path, self._names, self._first = path, names, first
        self._start = self._end = 0  # of the last rows
        columns = [f"class {name}" if name in (*first, "total") else name for name in names]
        path.touch()
        self._write([(*first, "total", *columns)])

    def _write(self, rows: Sequence[Sequence[object]]) -> None:
        with self._path.open("r+b") as file:
            file.seek(self._start)
            file.write(as_csv(rows).encode("utf-8", "backslashreplace"))
            self._end = file.truncate()

    def revise(self, counts: Mapping[tuple[object, ...], Counter[str]]) -> None:
        """Replace the last rows. A key has a row's first cells; those that it lacks are empty."""
        rows = []
        for key, each in counts.items():
            empty = [None] * (len(self._first) - len(key))
            rows.append((*key, *empty, each.total(), *(each[name] for name in self._names)))
        self._write(rows)

    def append(self, counts: Mapping[tuple[object, ...], Counter[str]]) -> None:
        """Add rows, and leave those before them as they are."""
        self._start = self._end
        self.revise(counts)


class Counts(Writer):
    """A row for each image, but one for all of a tracked video. `thresholds` names the classes.

    Attributes:
        classes, totals: the number of classes, and the objects of each
        images, frames: all images, and those of them that were tracked
        videos, tracks: the tracked videos, and their objects
        too_weak, passed_over: the detections that are no object for their score, and all others
    """

    def __init__(self, folder: Path, thresholds: Mapping[str, float], live: bool = False) -> None:
        self._table = _Totals(folder / "counts.csv", place_columns(live), list(thresholds))
        self._thresholds, self.classes, self.totals = thresholds, len(thresholds), Counter[str]()
        self._video, self._counts = "", Counter[str]()
        self.images = self.frames = self.videos = self.tracks = 0
        self.too_weak = self.passed_over = 0

    def add(self, predicted: Predicted) -> None:
        self.images += 1
        if scored := [x for x in predicted.results if "bbox" in x and "track_id" not in x]:
            weak = sum(each["score"] < self._thresholds[each["category_name"]] for each in scored)
            self.too_weak += weak
            objects = sum("track_id" not in each for each in predicted.objects)
            self.passed_over += len(scored) - weak - objects
        if not predicted.overlay:
            counts = Counter(each["category_name"] for each in predicted.objects)
            self.totals += counts
            self._table.append({place_of(predicted): counts})
            return
        self.frames += 1
        if predicted.name != self._video:
            self._video, self._counts = predicted.name, Counter()
            self._table.append({(self._video,): self._counts})
            self.videos += 1

    def add_track(self, track: Track) -> None:
        for counts in (self.totals, self._counts):
            counts[track.best["category_name"]] += 1
        self._table.revise({(self._video,): self._counts})
        self.tracks += 1


class CrossingCounts(Writer):
    """A row for each video, line and direction. `directions` has the two of each line.

    Attributes:
        totals: the crossings of each class in all videos, by line and direction
    """

    def __init__(
        self, folder: Path, names: Sequence[str], directions: Sequence[Sequence[str]]
    ) -> None:
        first = "file_name", "line", "direction"
        self._table = _Totals(folder / "crossing_counts.csv", first, names)
        self._ways = [(n, way) for n, ways in enumerate(directions, 1) for way in ways]
        self.totals = {way: Counter[str]() for way in self._ways}
        self._video, self._rows = "", dict[tuple[object, ...], Counter[str]]()

    def add(self, predicted: Predicted) -> None:
        if predicted.overlay and predicted.name != self._video:
            self._video = predicted.name
            self._rows = {(self._video, *way): Counter() for way in self._ways}
            self._table.append(self._rows)

    def add_crossing(self, crossing: Crossing) -> None:
        way = crossing.line, crossing.direction
        for counts in (self.totals[way], self._rows[self._video, *way]):
            counts[crossing.class_name] += 1
        self._table.revise(self._rows)
