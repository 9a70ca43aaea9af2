"""What the workflows return."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from anydet.base.finding import Finding
from anydet_runtime.outputs.csv_files import unescaped

if TYPE_CHECKING:
    from pandas import DataFrame


def _table(path: Path, *texts: str) -> "DataFrame":
    """A CSV file, whose columns `texts` stay text: a class may be named 007 or NA."""
    import pandas

    types = dict.fromkeys(texts, str)
    table = pandas.read_csv(path, dtype=types, keep_default_na=False, na_values=[""])
    for column in table.columns.intersection(texts):
        table[column] = table[column].map(unescaped, na_action="ignore")
    return table.rename(columns=unescaped)


@dataclass(frozen=True, kw_only=True)
class Result:
    """The outcome of a command.

    Attributes:
        metrics: the figures of `metrics.json`, `export.json`, `audit.json` or `comparison.json`
        output_dir: the folder that holds the outputs; for a bucket, its copy on this machine
        monitored: the key of `metrics` that a sweep ranks by, if there is one
    """

    metrics: dict[str, Any]
    output_dir: Path
    monitored: str | None = None


@dataclass(frozen=True, kw_only=True)
class EvaluateResult(Result):
    """The outcome of an evaluation. `run_id` is MLflow's, and None without tracking."""

    run_id: str | None


@dataclass(frozen=True, kw_only=True)
class TrainResult(Result):
    """The outcome of a training. `run_id` is MLflow's, and None without tracking."""

    best_checkpoint: Path
    run_id: str | None


@dataclass(frozen=True, kw_only=True)
class ExportResult(Result):
    """The outcome of an export. `model` is the file for `Predictor`."""

    model: Path


@dataclass(frozen=True, kw_only=True)
class PredictResult(Result):
    """The outcome of `predict`. A table may be long, so its file is read at its first use."""

    def _if_written(self, name: str, *texts: str) -> "DataFrame | None":
        path = self.output_dir / name
        return _table(path, "file_name", *texts) if path.exists() else None

    @cached_property
    def counts(self) -> "DataFrame":
        """A row for each image or tracked video, and a column for each class."""
        return _table(self.output_dir / "counts.csv", "file_name")

    @cached_property
    def objects(self) -> "DataFrame":
        """A row for each object in each image or frame."""
        return _table(self.output_dir / "objects.csv", "file_name", "class")

    @cached_property
    def tracks(self) -> "DataFrame | None":
        """A row for each object that was followed through a video. None without tracking."""
        return self._if_written("tracks.csv", "class")

    @cached_property
    def crossings(self) -> "DataFrame | None":
        """A row for each crossing of a line. None without `lines`."""
        return self._if_written("crossings.csv", "class")

    @cached_property
    def crossing_counts(self) -> "DataFrame | None":
        """A row for each video, line and direction, and a column for each class."""
        return self._if_written("crossing_counts.csv")

    @cached_property
    def doubtful_counts(self) -> "DataFrame | None":
        """A row for each image whose count cannot be relied on. None if there is none."""
        return self._if_written("doubtful_counts.csv")

    @cached_property
    def unreadable(self) -> dict[str, str]:
        """The cause for each file that could not be read in full."""
        path = self.output_dir / "unreadable.json"
        return json.loads(path.read_bytes()) if path.exists() else {}


@dataclass(frozen=True, kw_only=True)
class InspectResult(Result):
    """The outcome of an audit that has found nothing to stop a training."""

    class_names: tuple[str, ...]
    findings: list[Finding]


@dataclass(frozen=True, kw_only=True)
class CompareResult(Result):
    """The second model beside the first.

    Attributes:
        metric: the score that was compared, such as "bbox/AP"
        difference: the second's score less the first's
        interval: the 95% interval of that difference; None with too few images
    """

    verdict: Literal["better", "worse", "undecided"]
    metric: str
    difference: float
    interval: tuple[float, float] | None

    @cached_property
    def changed_images(self) -> "DataFrame":
        """A row for each image whose number of mistakes has changed, the largest change first."""
        return _table(self.output_dir / "changed_images.csv", "file_name")


@dataclass(frozen=True, kw_only=True)
class ReviewResult(Result):
    """The outcome of a review."""

    @cached_property
    def suspects(self) -> "DataFrame":
        """A row for each label that may be wrong, the most suspect first. `likely` is boolean."""
        texts = "file_name", "class", "suggested_class", "picture"
        table = _table(self.output_dir / "suspects.csv", *texts)
        return table.assign(likely=table["likely"] == "yes")


@dataclass(frozen=True, kw_only=True)
class LabelResult(Result):
    """The outcome of `label`.

    Attributes:
        chosen: for make=selection, the copies of the photos, in the order in which to label them
        dataset: for make=masks, the folder to give as `data.root`
    """

    chosen: list[Path] | None = None
    dataset: Path | None = None
