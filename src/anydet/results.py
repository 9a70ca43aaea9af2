"""What the workflows return."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Result:
    """The outcome of a command.

    Attributes:
        metrics: the figures of `metrics.json`, or for an export those of `export.json`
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
