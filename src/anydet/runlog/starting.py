"""Starting a run's record. Without tracking, MLflow is not even imported."""

from collections.abc import Mapping
from pathlib import Path

from anydet.base.process_state import collector_paused
from anydet.runlog.provenance import in_sweep, provenance
from anydet.runlog.settings import TrackingSettings, resolve_uri
from anydet.runlog.tracker import Tracker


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
        return Tracker(folder)
    with collector_paused():
        from anydet.runlog.run import TrackedRun

    return TrackedRun(settings, folder, {**provenance(command), **tags}, run_id, patient)
