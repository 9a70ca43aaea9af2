"""sizes.png: how large the objects of each class are."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from anydet.reports.histograms import DIGITS, HistogramRow, draw_histograms
from anydet.storage.atomic import replacing
from anydet_runtime.outputs.coco_results import Result
from anydet_runtime.outputs.object_table import ObjectTable
from anydet_runtime.outputs.predicted import Predicted, Track, Writer
from anydet_runtime.pictures.drawing import class_colour, shortened

_MOST_CLASSES = 100  # the commonest ones are drawn


class Sizes(Writer):
    """Counts how often each rounded size occurs, so that an endless stream fills no memory."""

    def __init__(self, folder: Path, table: ObjectTable) -> None:
        self.file, self._table = folder / "sizes.png", table
        self._objects = Counter[str]()
        self._counts = defaultdict[str, dict[str, Counter[float]]](lambda: defaultdict(Counter))

    def _count(self, entries: Sequence[Result]) -> None:
        for row in self._table.rows(entries):
            sizes = self._table.sizes(row)
            if all(sizes.values()):  # an empty mask has none, and nor has a classifier's answer
                self._objects[row["class"]] += 1
                for column, size in sizes.items():
                    self._counts[row["class"]][column][float(f"{size:.{DIGITS}g}")] += 1

    def add(self, predicted: Predicted) -> None:
        self._count([entry for entry in predicted.objects if "track_id" not in entry])

    def add_track(self, track: Track) -> None:
        self._count([track.best])

    def close(self) -> None:
        """Draw the picture, unless nothing was found."""
        labels = {name: label for label, name in enumerate(self._table.classes.names)}
        rows = [
            HistogramRow(
                f"{shortened(name)} ({count:,})", class_colour(labels[name]), self._counts[name]
            )
            for name, count in self._objects.most_common(_MOST_CLASSES)
        ]
        if not rows:
            return
        caption = "A line marks the median." + " Sizes are in pixels." * (
            not self._table.pixel_size
        )
        if rarer := len(self._objects) - len(rows):
            caption += f" Left out: the rarest {rarer:,} of the classes."
        with replacing(self.file) as file:
            draw_histograms(rows, caption).save(file, "PNG")
