"""What the workflows know of tracking. Without it, MLflow is not even imported."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from anydet.base.process_state import collector_paused
from anydet.runlog.provenance import in_sweep, provenance
from anydet.runlog.settings import TrackingSettings, resolve_uri


class Tracker:
    """The record of one run. This base keeps nothing, and `TrackedRun` keeps it in MLflow."""

    uri: str | None = None

    @property
    def run_id(self) -> str | None:
        """MLflow's id of the run."""
        return None

    @property
    def summary(self) -> dict[str, str]:
        """The lines that tell a user where to look."""
        return {}

    def log_params(self, params: Mapping[str, Any]) -> None:
        """Record a nested config."""

    def log_metrics(self, metrics: Mapping[str, float | None], step: int | None = None) -> None:
        """Record the metrics that are not None."""

    def log_artifact(self, path: Path) -> None:
        """Record a file or a folder within the output folder, under the same relative path."""

    def log_picture(self, path: Path, name: str, step: int) -> None:
        """Record a picture in the output folder as one of a series, which gets a step slider."""

    def log_table(self, name: str, columns: Mapping[str, list[Any]]) -> None:
        """Record the run's table."""

    def log_dataset(
        self, split: str, name: str, digest: str, source: str, profile: Mapping[str, Any]
    ) -> None:
        """Record a split as an input of the run."""

    def log_model(
        self,
        file: Path,
        scores: Mapping[str, float | None],
        step: int,
        trained_in: str | None = None,
        split: str = "val",
        servable: Path | None = None,
    ) -> None:
        """Record a checkpoint or an export as a logged model, or add `scores` to the one it has.

        Args:
            trained_in: the run that trained it, if that is another one
            servable: an MLflow model in the output folder, which is then uploaded
        """

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        pass


def check_store(settings: TrackingSettings) -> None:
    """Refuse a store that cannot be used. A sweep has done so, and its trials sit out an outage."""
    if settings.enabled and not in_sweep():
        with collector_paused():  # MLflow imports most of itself as the store opens
            from anydet.runlog.store import open_experiment

            open_experiment(resolve_uri(settings.uri), settings.experiment_name)


def start_tracking(
    settings: TrackingSettings,
    folder: Path,
    command: str,
    tags: Mapping[str, str],
    run_id: str | None = None,
    patient: bool = False,
) -> Tracker:
    """The tracker of an output folder. The last two arguments are those of `TrackedRun`."""
    if not settings.enabled:
        return Tracker()
    with collector_paused():
        from anydet.runlog.run import TrackedRun

    return TrackedRun(settings, folder, {**provenance(command), **tags}, run_id, patient)
