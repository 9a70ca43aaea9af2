"""objects.csv, doubtful_counts.csv and predictions.json."""

from pathlib import Path

from .csv_files import append_csv
from .json_list import JsonList
from .object_table import ObjectTable
from .predicted import Predicted, Writer


def place_columns(live: bool) -> tuple[str, ...]:
    """The columns that name an image. A `live` source's have a timestamp."""
    return ("file_name", "frame", "time", "timestamp") if live else ("file_name", "frame", "time")


def place_of(predicted: Predicted) -> tuple[object, ...]:
    """An image's cells in those columns."""
    frame = predicted.frame
    place = predicted.name, frame.number, None if frame.time is None else round(frame.time, 3)
    return (*place, frame.timestamp) if frame.timestamp else place


class ObjectRows(Writer):
    """A row for each object in each image."""

    def __init__(self, folder: Path, table: ObjectTable, live: bool = False) -> None:
        self.file, self.table = folder / "objects.csv", table
        append_csv(self.file, [(*place_columns(live), *table.columns)])

    def add(self, predicted: Predicted) -> None:
        place, rows = place_of(predicted), self.table.rows(predicted.objects)
        append_csv(self.file, [(*place, *row.values()) for row in rows])


class DoubtfulCounts(Writer):
    """A row for each image whose count cannot be relied on. Without any, there is no file."""

    def __init__(self, folder: Path) -> None:
        self.file, self.count, self.first = folder / "doubtful_counts.csv", 0, ""

    def add(self, predicted: Predicted) -> None:
        if not predicted.doubt:
            return
        if not self.count:
            place = place_columns(live=bool(predicted.frame.timestamp))
            append_csv(self.file, [(*place, "total", "cause")])
            self.first = f"{predicted.name}: {predicted.doubt}"
        append_csv(self.file, [(*place_of(predicted), len(predicted.objects), predicted.doubt)])
        self.count += 1


class CocoResults(Writer):
    """predictions.json, with all results or with the `objects_only`. `count` is their number."""

    def __init__(self, folder: Path, objects_only: bool) -> None:
        self.file, self.objects_only = JsonList(folder / "predictions.json"), objects_only
        self.count = 0

    def add(self, predicted: Predicted) -> None:
        name, (_, number, time, timestamp, _) = predicted.name, predicted.frame
        place: dict[str, object] = {"image_id": name, "file_name": name}
        if number is not None:
            place |= {"image_id": f"{name}#{number}", "frame": number, "time": time}
        if timestamp:
            place["timestamp"] = timestamp
        entries = predicted.objects if self.objects_only else predicted.results
        self.file.extend(place | entry for entry in entries)
        self.count += len(entries)
