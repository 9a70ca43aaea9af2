"""tracks.csv and crossings.csv."""

from dataclasses import replace
from pathlib import Path

from .csv_files import append_csv
from .object_table import ObjectTable
from .predicted import Crossing, Moment, Predicted, Track, Writer


def _columns(prefix: str, live: bool) -> list[str]:
    return [f"{prefix}{name}" for name in ("frame", "time", "timestamp")[: 3 if live else 2]]


def _cells(moment: Moment) -> tuple[object, ...]:
    cells = moment.number, round(moment.time, 3)
    return (*cells, moment.timestamp) if moment.timestamp else cells


class TrackTable(Writer):
    """A row for each object of a video, which ends with objects.csv's cells of its best frame."""

    def __init__(self, folder: Path, table: ObjectTable, live: bool) -> None:
        self._file, self._table = folder / "tracks.csv", replace(table, extra=())
        times = [name for when in ("first_", "last_", "best_") for name in _columns(when, live)]
        name, *rest = self._table.columns
        append_csv(self._file, [("file_name", "track_id", name, "frames", *times, *rest)])

    def add(self, predicted: Predicted) -> None:
        """Only tracks have rows."""

    def add_track(self, track: Track) -> None:
        times = [x for each in (track.first, track.last, track.best_moment) for x in _cells(each)]
        name, *rest = self._table.rows([track.best])[0].values()
        append_csv(self._file, [(track.name, track.id, name, track.frames, *times, *rest)])


class CrossingTable(Writer):
    """A row for each crossing of a line."""

    def __init__(self, folder: Path, live: bool) -> None:
        self._file = folder / "crossings.csv"
        header = "file_name", *_columns("", live), "line", "direction", "track_id", "class"
        append_csv(self._file, [header])

    def add(self, predicted: Predicted) -> None:
        """Only crossings have rows."""

    def add_crossing(self, crossing: Crossing) -> None:
        name, track_id, class_name, line, direction, moment = crossing
        append_csv(self._file, [(name, *_cells(moment), line, direction, track_id, class_name)])
