"""`anydet export`. The files stay in a scratch folder until they have been checked."""

import tempfile
from dataclasses import replace
from pathlib import Path

from anydet.base.extras import require_for_exports
from anydet.base.settings import parse_settings
from anydet.config.data import check_size_keys, names_data
from anydet.console.display import describe_classes
from anydet.datasets.dataset import Dataset, load_dataset
from anydet.datasets.matching import match_to_model
from anydet.datasets.splits.record import EarlierRun
from anydet.datasets.stored_settings import NotGivenError
from anydet.deploy.export.check_images import check_images
from anydet.results import ExportResult
from anydet.runlog.model_folder import save_mlflow_model
from anydet.runlog.starting import start_tracking
from anydet.storage.outputs import check_output_dir, write_json
from anydet.weights.checkpoints import Checkpoint, load_checkpoint
from anydet.weights.places import model_file
from anydet.workflows.crowding import checkpoint_with_room, may_raise_limits
from anydet.workflows.earlier_runs import run_of_checkpoint
from anydet.workflows.export.exporter import Exporter
from anydet.workflows.export.reference import Reference
from anydet.workflows.export.settings import ExportJob
from anydet.workflows.invocation import Invocation
from anydet.workflows.scoring import log_splits, model_figures
from anydet_runtime.engines.opening import is_export
from anydet_runtime.errors import UserError, first_line

_UNVERIFIED = (
    "This export is NOT verified: no detections were compared, or for INT8 none was right. Train "
    "for longer, or export with real images (data.root=) or a lower score_threshold."
)


def export(invocation: Invocation) -> ExportResult:
    """Convert a checkpoint, and check the result in its runtime."""
    job, display = parse_settings(ExportJob, invocation.config), invocation.display
    runtime = "onnxruntime" if job.format == "onnx" else "openvino"
    require_for_exports("Exporting", "onnx", "onnxscript", runtime, *(["nncf"] if job.int8 else []))
    path = model_file(job.checkpoint or "")
    stored = load_checkpoint(path)
    reference = Reference(job, stored)
    description, data = reference.description, reference.data
    check_output_dir(job.output_dir, data.places)
    notes = check_size_keys(data, invocation.overrides)
    dataset, data_notes = _reachable_data(job, reference, run_of_checkpoint(stored, path))
    val = replace(dataset, splits={"val": dataset.splits["val"]}) if dataset else None
    if val and may_raise_limits(job, val, stored.counting):
        stored, raised = checkpoint_with_room(val, stored)
        reference, notes = Reference(job, stored) if raised else reference, notes + raised
    images = check_images(dataset.splits["val"] if dataset else None, data)
    shape = [data.batch_size, *description.input_size, 3]
    classes = describe_classes(description.classes.names)
    display.fields({"Model": job.checkpoint, "Classes": classes, "Input": f"uint8 {shape}, RGB"})
    display.notes([*invocation.notes, *notes, *data_notes, *_faster_canvas(reference, stored)])

    report = {"verdict": "mismatch", "real_images": bool(dataset and data.format != "synthetic")}
    exporter = Exporter(job, reference, images, display, report)
    with (
        invocation.output_folder() as folder,
        tempfile.TemporaryDirectory(
            "", ".unchecked", folder, ignore_cleanup_errors=True
        ) as scratch,
    ):
        try:
            files = exporter.build(dataset, Path(scratch)).iterdir()
            for file in sorted(files, key=is_export):  # a model never stands without the rest
                file.replace(folder / file.name)
        except BaseException:
            report["verdict"] = "mismatch" if report["verdict"] == "mismatch" else "unfinished"
            raise
        finally:
            write_json(folder / "export.json", report)
        display.say()
        if report["verdict"] == "unverified":
            display.notes([_UNVERIFIED])
        model = folder / exporter.writer.FILE_NAME
        display.fields({"Export": model} | _track(exporter, model, dataset, invocation))
    return ExportResult(metrics=report, output_dir=folder, model=model)


def _track(
    exporter: Exporter, model: Path, dataset: Dataset | None, invocation: Invocation
) -> dict[str, str]:
    """Log the export as a model with its scores and its latency. Returns the line on MLflow."""
    job, folder, engine = exporter.job, model.parent, exporter.engine
    own, servable = engine.description, folder / "mlflow_model" if job.log_model else None
    if servable:
        save_mlflow_model(model, exporter.reference.task, own.classes, servable)
    if not job.tracking.enabled:
        return {}
    figures = exporter.report[own.weights]
    scored = {k.removeprefix("val/"): v for k, v in figures.items() if k.startswith("val/")}
    logged = model_figures(scored, figures["milliseconds"]["export"])
    tags = {"device": engine.device} | ({"training_run": own.run_id} if own.run_id else {})
    with start_tracking(job.tracking, folder, "export", tags, patient=True) as tracker:
        tracker.log_params(invocation.config | {"output_dir": str(folder)})
        tracker.log_artifact(folder / "export.json")
        if dataset:
            log_splits(tracker, dataset)
        tracker.log_model(model, logged, 0, own.run_id, servable=servable)
    return tracker.summary


def _faster_canvas(reference: Reference, stored: Checkpoint) -> list[str]:
    """A note on the canvas that would do for images like those of the training."""
    usual, (height, width) = stored.canvas, reference.description.input_size
    if not usual or usual == (height, width) or reference.own_canvases != stored.data.preprocessing:
        return []
    return [
        f"This canvas holds an image of any shape. data.canvas=[{usual[0]},{usual[1]}] holds most "
        f"training images in {usual[0] * usual[1] / (height * width):.0%} of the pixels, which is "
        "faster, but it shrinks images that do not fit."
    ]


def _reachable_data(
    job: ExportJob, reference: Reference, earlier: EarlierRun
) -> tuple[Dataset | None, list[str]]:
    """A plain export does without the data of its training, if that has gone."""
    if not job.real_images:
        return None, []
    try:
        splits = ("train", "val") if job.int8 else ("val",)
        dataset = load_dataset(reference.data, reference.task, splits, earlier=earlier)
        match_to_model(dataset, reference.task, reference.description.classes, None)
    except NotGivenError as error:
        raise UserError(f"{error}\nreal_images=false exports without any data.") from error
    except UserError as error:
        if names_data(job.data):
            raise
        if job.int8:
            raise UserError(
                f"int8=true calibrates on the training images, which cannot be read: "
                f"{first_line(error)}.\nGive their place as data.root=FOLDER."
            ) from error
        return None, [
            f"The validation images cannot be read ({first_line(error)}), so the check uses drawn "
            "shapes. data.root=FOLDER gives it real images."
        ]
    return dataset, list(map(str, dataset.warnings("val"))) if job.int8 else []
