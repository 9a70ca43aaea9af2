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
from .outputs.counts import Counts, CrossingCounts
from .outputs.object_table import ObjectTable
from .outputs.pixel_size import PixelSize
from .outputs.predicted import Predicted, Writer
from .outputs.tables import CocoResults, DoubtfulCounts, ObjectRows
from .outputs.track_tables import CrossingTable, TrackTable
from .predict.predictor import batch_size_of, predict_images
from .predict.sources import Keep, Source
from .scope import Scope
from .structures import Limits
from .summary import describe_counts
from .tracking.following import Following
from .tracking.video import Tracking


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
    scope: Scope = Scope()

    def __post_init__(self) -> None:
        self.scope.wanted(own := self.engine.description)
        if self.pixel_size and not own.detects:
            raise UserError(
                "A classifier finds no objects, so it measures none. Drop the pixel size."
            )

    @property
    def thresholds(self) -> dict[str, float]:
        """The score from which each class counts, by its name."""
        own = self.engine.description
        rule = own.count_rule(self.given.score_threshold)
        return dict(zip(own.classes.names, rule.thresholds, strict=True))

    @property
    def table(self) -> ObjectTable:
        """What the tables say about each object."""
        classes, extra = self.engine.description.classes, ("track_id",) * self.scope.tracks
        return ObjectTable(classes, self.thresholds, self.pixel_size, extra)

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
        own, live, lines = self.engine.description, self.source.live, self.scope.lines
        wanted = {name: self.thresholds[name] for name in self.scope.wanted(own)}
        objects_only = self.objects_only or live  # the rest would fill a disk in days
        results, doubtful = CocoResults(folder, objects_only), DoubtfulCounts(folder)
        counts, crossings = Counts(folder, wanted, live), None
        tables = [results, counts, ObjectRows(folder, self.table, live), doubtful]
        if self.scope.tracks:
            tables += [TrackTable(folder, self.table, live)]
        if lines:
            crossings = CrossingCounts(folder, list(wanted), [line.directions for line in lines])
            tables += [CrossingTable(folder, live), crossings]
        rule = own.count_rule(self.given.score_threshold)
        tracking = Tracking(own.classes.names, rule, lines, live) if self.scope.tracks else None
        following = Following([*tables, *writers], wanted, tracking)
        with ExitStack() as held:
            for writer in (*following.writers, following):
                held.callback(writer.close)
            for predicted in self._predictions(keep):
                following.add(predicted)
                if progress:
                    progress(predicted)

        metrics = {"images": counts.images, "predictions": results.count, **self.source.metrics}
        if self.scope.tracks:
            metrics["tracks"] = counts.tracks
        if crossings:
            metrics["crossings"] = sum(each.total() for each in crossings.totals.values())
        _write_json(folder / "metrics.json", metrics)
        notes = list_unreadable(self.source, folder, counts.images)
        if doubtful.count:
            listed = f"{doubtful.file.name} lists {doubtful.count:,} of the counts"
            notes.append(f"{listed}. The first is of {doubtful.first}.")
        record = own.counting if self.given.score_threshold is None else None
        closing = describe_counts(counts, crossings, following, record)
        return Report(metrics, notes, self.source.lines | closing)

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
