"""anydet's commands as Python functions."""

from collections.abc import Mapping, Sequence
from threading import Event
from typing import TYPE_CHECKING, Any

from anydet.base.registry import everything_registered
from anydet.results import (
    CompareResult,
    EvaluateResult,
    ExportResult,
    InspectResult,
    LabelResult,
    PredictResult,
    ReviewResult,
    TrainResult,
)

if TYPE_CHECKING:
    from lightning.pytorch import Callback
    from lightning.pytorch.loggers import Logger

Overrides = Sequence[str] | Mapping[str, Any]


def _run(command: str, given: Overrides, **objects: Any) -> Any:
    if isinstance(given, str):
        raise TypeError('overrides is a list or a dict, such as ["model=retinanet", "seed=1"]')
    from anydet.base.process_state import process_state_restored

    with process_state_restored():  # around the imports too, which add filters for warnings
        from anydet.config.compose import Composer
        from anydet.config.overrides import overrides_from, prepare_override
        from anydet.console.display import Display
        from anydet.workflows.invocation import Invocation, run_workflow

        arguments = overrides_from(given) if isinstance(given, Mapping) else given
        overrides = [prepare_override(argument, multirun=False) for argument in arguments]
        composer = Composer(command)
        config, notes = composer.compose(overrides)
        display = Display(shown=config.get("trainer", {}).get("enable_progress_bar", True))
        call = Invocation(
            command, config, overrides, display, notes=notes, registered=everything_registered()
        )
        return run_workflow(call, composer, **objects)


def train(
    overrides: Overrides = (),
    *,
    callbacks: Sequence["Callback"] = (),
    loggers: Sequence["Logger"] = (),
) -> TrainResult:
    """Train a model, as `anydet train` does.

    Args:
        overrides: command-line strings such as "data.root=photos", or a dict of the same keys
        callbacks, loggers: Lightning's, besides those that the config names

    Raises:
        UserError: for a mistake in the config or the data
    """
    return _run("train", overrides, callbacks=list(callbacks), loggers=list(loggers))


def evaluate(overrides: Overrides) -> EvaluateResult:
    """Score a checkpoint, an export or a results file, as `anydet evaluate` does."""
    return _run("evaluate", overrides)


def export(overrides: Overrides) -> ExportResult:
    """Convert a checkpoint to ONNX or OpenVINO and check it, as `anydet export` does."""
    return _run("export", overrides)


def predict(overrides: Overrides, *, stop: Event | None = None) -> PredictResult:
    """Run a model on photos, videos or a camera, as `anydet predict` does.

    Args:
        stop: ends the watching of a camera once it is set, as Ctrl-C does
    """
    return _run("predict", overrides, stop=stop)


def inspect(overrides: Overrides) -> InspectResult:
    """Audit a dataset and draw it, as `anydet inspect` does.

    Raises:
        UserError: where a training would stop, once the audit and the pictures are written
    """
    return _run("inspect", overrides)


def compare(overrides: Overrides) -> CompareResult:
    """Tell whether the second of two `runs` is better, as `anydet compare` does."""
    return _run("compare", overrides)


def review(overrides: Overrides) -> ReviewResult:
    """Rank the labels that a model disagrees with, as `anydet review` does."""
    return _run("review", overrides)


def label(overrides: Overrides) -> LabelResult:
    """Give boxes masks, or choose the photos to label first, as `anydet label` does."""
    return _run("label", overrides)
