"""counts.csv, objects.csv, doubtful_counts.csv and predictions.json."""

from collections import Counter
from pathlib import Path

from .csv_files import append_csv
from .json_list import JsonList
from .object_table import ObjectTable
from .predicted import Predicted, Writer


def _place_columns(live: bool) -> tuple[str, ...]:
    return ("file_name", "frame", "time", "timestamp") if live else ("file_name", "frame", "time")


def _place(predicted: Predicted) -> tuple[object, ...]:
    frame = predicted.frame
    place = predicted.name, frame.number, None if frame.time is None else round(frame.time, 3)
    return (*place, frame.timestamp) if frame.timestamp else place


class Tables(Writer):
    """A row for each image, and a row for each object. A `live` source's have timestamps.

    Attributes:
        totals: the objects of each class
        too_weak, repeats: the detections left out for their score, and as a better one's object
    """

    def __init__(self, folder: Path, table: ObjectTable, live: bool = False) -> None:
        names, self.table, self.thresholds = table.classes.names, table, table.thresholds
        self.counts, self.objects, self.names = folder / "counts.csv", folder / "objects.csv", names
        self.totals = Counter[str]()
        self.images = self.too_weak = self.repeats = 0
        place = _place_columns(live)
        columns = [f"class {name}" if name in (*place, "total") else name for name in names]
        append_csv(self.counts, [(*place, "total", *columns)])
        append_csv(self.objects, [(*place, *table.columns)])

    def add(self, predicted: Predicted) -> None:
        place, objects = _place(predicted), predicted.objects
        counts = Counter(each["category_name"] for each in objects)
        self.totals += counts
        self.images += 1
        if scored := [each for each in predicted.results if "bbox" in each]:
            weak = sum(each["score"] < self.thresholds[each["category_name"]] for each in scored)
            self.too_weak += weak
            self.repeats += len(scored) - weak - len(objects)
        append_csv(self.counts, [(*place, len(objects), *(counts[name] for name in self.names))])
        append_csv(self.objects, [(*place, *row.values()) for row in self.table.rows(objects)])


class DoubtfulCounts(Writer):
    """A row for each image whose count cannot be relied on. Without any, there is no file."""

    def __init__(self, folder: Path) -> None:
        self.file, self.count, self.first = folder / "doubtful_counts.csv", 0, ""

    def add(self, predicted: Predicted) -> None:
        if not predicted.doubt:
            return
        if not self.count:
            place = _place_columns(live=bool(predicted.frame.timestamp))
            append_csv(self.file, [(*place, "total", "cause")])
            self.first = f"{predicted.name}: {predicted.doubt}"
        append_csv(self.file, [(*_place(predicted), len(predicted.objects), predicted.doubt)])
        self.count += 1


class CocoResults(Writer):
    """predictions.json, with all results or with the `objects_only`. `count` is their number."""

    def __init__(self, folder: Path, objects_only: bool) -> None:
        self.file, self.objects_only = JsonList(folder / "predictions.json"), objects_only
        self.count = 0

    def add(self, predicted: Predicted) -> None:
        name, (_, number, time, timestamp) = predicted.name, predicted.frame
        place: dict[str, object] = {"image_id": name, "file_name": name}
        if number is not None:
            place |= {"image_id": f"{name}#{number}", "frame": number, "time": time}
        if timestamp:
            place["timestamp"] = timestamp
        entries = predicted.objects if self.objects_only else predicted.results
        self.file.extend(place | entry for entry in entries)
        self.count += len(entries)
