"""A model's run over a source, into tables. `anydet predict` adds its pictures and pre-labels."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from .counting import USUAL_THRESHOLD
from .engines.engine import Engine
from .errors import UserError, first_few
from .outputs.object_table import ObjectTable
from .outputs.pixel_size import PixelSize
from .outputs.predicted import Predicted, Writer
from .outputs.tables import CocoResults, DoubtfulCounts, Tables
from .predict.predictor import batch_size_of, predict_images
from .predict.sources import Keep, Source
from .structures import Limits


def keep_nothing(image: Image.Image) -> Image.Image:
    """Tables need none of an image's pixels."""
    return Image.new("RGB", (1, 1))


def _write_json(path: Path, content: object) -> None:
    text = json.dumps(content, indent=2, ensure_ascii=False)
    path.write_bytes(f"{text}\n".encode("utf-8", "backslashreplace"))


def list_unreadable(source: Source, folder: Path, images: int) -> list[str]:
    """Write unreadable.json if there is cause, and return a note. No `images` is an error."""
    if not (unreadable := dict(sorted(source.unreadable.items()))):
        return []
    _write_json(folder / "unreadable.json", unreadable)
    causes = first_few([cause.rstrip(".") for cause in unreadable.values()], 5)
    if not images:
        raise UserError(f"{causes}. No image is left.")
    return [f"{len(unreadable)} not read in full, all listed in unreadable.json: {causes}."]


class Report(NamedTuple):
    """What a finished job has to tell."""

    metrics: dict[str, int]  # those of metrics.json
    notes: list[str]
    lines: dict[str, str]  # by their titles


@dataclass(frozen=True)
class Job:
    """What to run on what.

    Attributes:
        given: the limits that the user has set, and that `engine` was opened with
        objects_only: whether predictions.json leaves out the detections that do not count
    """

    engine: Engine
    source: Source
    given: Limits
    objects_only: bool
    pixel_size: PixelSize | None = None

    @property
    def thresholds(self) -> dict[str, float]:
        """The score from which each class counts, by its name."""
        own = self.engine.description
        rule = own.count_rule(self.given.score_threshold)
        return dict(zip(own.classes.names, rule.thresholds, strict=True))

    @property
    def table(self) -> ObjectTable:
        """What the tables say about each object."""
        return ObjectTable(self.engine.description.classes, self.thresholds, self.pixel_size)

    def describe(self) -> dict[str, str]:
        """The opening lines, by their titles."""
        lines = {"Device": self.engine.device, "Images": self.source.describe()}
        if self.engine.description.detects:
            lines["Threshold"] = self._explain_thresholds()
        return lines

    def run(
        self,
        folder: Path,
        writers: Sequence[Writer] = (),
        keep: Keep = keep_nothing,
        progress: Callable[[Predicted], object] | None = None,
    ) -> Report:
        """Write the tables to `folder`. Further `writers` get what `keep` gives of each image."""
        objects_only = self.objects_only or self.source.live  # the rest would fill a disk in days
        results, doubtful = CocoResults(folder, objects_only), DoubtfulCounts(folder)
        tables = Tables(folder, self.table, self.source.live)
        writers = [results, tables, doubtful, *writers]
        with ExitStack() as held:
            for writer in writers:
                held.callback(writer.close)
            for predicted in self._predictions(keep):
                for writer in writers:
                    writer.add(predicted)
                if progress:
                    progress(predicted)
        metrics = {"images": tables.images, "predictions": results.count, **self.source.metrics}
        _write_json(folder / "metrics.json", metrics)
        notes = list_unreadable(self.source, folder, tables.images)
        if doubtful.count:
            listed = f"{doubtful.file.name} lists {doubtful.count:,} of the counts"
            notes.append(f"{listed}. The first is of {doubtful.first}.")
        return Report(metrics, notes, self.source.lines | self._describe_count(tables))

    def _predictions(self, keep: Keep) -> Iterator[Predicted]:
        engine, size = self.engine, batch_size_of(self.engine, None)
        for batch in self.source.read(engine.description, size, keep, engine.accelerated):
            predictions = predict_images(engine, [fitted for _, _, fitted in batch], self.given)
            for (name, frame, _), prediction in zip(batch, predictions, strict=True):
                results = prediction.to_coco()
                objects = list(compress(results, prediction.counted))
                yield Predicted(name, frame, results, objects, prediction.size, prediction.doubt)

    def _explain_thresholds(self) -> str:
        """Each class's threshold, and where it comes from."""
        own = self.engine.description
        if (given := self.given.score_threshold) is not None:
            return f"{given:g}, as score_threshold says"
        if not (stored := own.thresholds_by_name):
            return f"{USUAL_THRESHOLD}, as the model has none of its own"
        if not own.counting and len(alike := set(stored.values())) == 1:
            return f"{alike.pop():.2f}, as stored with the model"
        each = [f"{name} {value:.2f}" for name, value in stored.items()]
        if own.counting:
            rests_on = zip(each, own.counting.threshold_images, strict=False)
            each = [f"{text} from {images:,} images" for text, images in rests_on]
        return f"{first_few(each, 6)}; the best F1 in validation"

    def _describe_count(self, tables: Tables) -> dict[str, str]:
        """The closing lines on what was counted, what was not, and how well the model counts."""
        own = self.engine.description
        found = f"{tables.totals.total():,} in {tables.images:,} images"
        if len(own.classes) > 1 and tables.totals:
            each = [f"{count:,} {name}" for name, count in tables.totals.most_common()]
            found += f": {first_few(each, 6)}"
        lines = {"Found": found}
        if own.counting and self.given.score_threshold is None:
            lines["Accuracy"] = f"The model {own.counting.describe()}"
        if tables.too_weak or tables.repeats:
            lines["Left out"] = f"{tables.too_weak:,} detections below their threshold"
        if tables.repeats:
            lines["Left out"] += f", and {tables.repeats:,} that repeat an object"
        return lines
