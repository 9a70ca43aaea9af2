"""What the workflows know of a run's record."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self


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
