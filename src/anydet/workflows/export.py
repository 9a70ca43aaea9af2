"""`anydet export`. The files stay in a scratch folder until they have been checked."""

import importlib
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from PIL import Image

from anydet.bounds import fraction, positive
from anydet.config.data import check_size_keys, data_for, names_data, settle_data
from anydet.config.keys import StoredModelJob
from anydet.data.audit.matching import match_to_model
from anydet.data.dataset import Dataset, load_dataset
from anydet.data.splits.record import EarlierRun
from anydet.data.transforms.canvases import canvas_for
from anydet.deploy.export.check_images import check_images
from anydet.deploy.export.comparison import Comparison, compare
from anydet.deploy.runtime.checkpoint_engine import CheckpointEngine
from anydet.deploy.runtime.description import Description
from anydet.deploy.runtime.engine import Engine
from anydet.deploy.runtime.onnx_providers import provider_named
from anydet.deploy.runtime.opening import is_export, open_export
from anydet.display import Display, describe_classes
from anydet.errors import UserError, first_line
from anydet.extras import require_for_exports
from anydet.models.layers.convolution import bake_convs
from anydet.results import ExportResult
from anydet.settings import parse_settings
from anydet.storage.outputs import check_output_dir, write_json
from anydet.tracking.model_folder import save_mlflow_model
from anydet.tracking.settings import TrackingSettings
from anydet.tracking.tracker import start_tracking
from anydet.weights.checkpoints import Checkpoint, load_checkpoint
from anydet.workflows.earlier_runs import run_of_checkpoint
from anydet.workflows.invocation import Invocation
from anydet.workflows.scoring import log_splits, model_figures, run_engine

_MOST_SCORED_IMAGES = 500  # for MLflow; a larger set is left to `evaluate`
_UNVERIFIED = (
    "This export is NOT verified: no detections were compared, or for INT8 none was right. Train "
    "for longer, or export with real images (data.root=) or a lower score_threshold."
)


@dataclass(frozen=True, kw_only=True)
class ExportJob(StoredModelJob):
    """The keys of `anydet export`."""

    format: Literal["onnx", "openvino"] = "onnx"  # or openvino
    fixed_shapes: bool = False  # run the mask head on every slot, for runtimes that need that
    fp16: bool = False  # openvino: store the weights at half their size
    int8: bool = False
    int8_max_drop: float = fraction(0.02)  # of AP or top-1; past it the export fails
    calibration_images: int = positive(300)
    log_model: bool = False  # also upload the export to MLflow, as a model that can be served
    tracking: TrackingSettings = TrackingSettings()

    def check(self) -> None:
        if not self.checkpoint or is_export(Path(self.checkpoint)):
            raise UserError(
                "export needs checkpoint=FILE, such as OUTPUT_DIR/checkpoints/best.ckpt."
            )
        if self.fp16 and (self.int8 or self.format != "openvino"):
            raise UserError("fp16=true needs format=openvino, and goes without int8=true.")
        if self.onnx_provider and self.format != "onnx":
            raise UserError("onnx_provider is for format=onnx. Drop one of them.")
        if self.onnx_provider and self.onnx_provider.lower() != "auto":
            provider_named(self.onnx_provider.lower())  # a slip shows before the long trace


def export(invocation: Invocation) -> ExportResult:
    """Convert a checkpoint, and check the result in its runtime."""
    job, display = parse_settings(ExportJob, invocation.config), invocation.display
    runtime = "onnxruntime" if job.format == "onnx" else "openvino"
    require_for_exports("Exporting", "onnx", "onnxscript", runtime, *(["nncf"] if job.int8 else []))
    path = Path(job.checkpoint or "").expanduser()
    stored = load_checkpoint(path)
    reference = CheckpointEngine(_checkpoint_to_export(job, stored), "cpu", "fp32")
    bake_convs(reference.model)
    description, data = reference.description, reference.description.data
    check_output_dir(job.output_dir, data.places)
    notes = check_size_keys(data, invocation.overrides)
    dataset, data_notes = _reachable_data(job, description, run_of_checkpoint(stored, path))
    images = check_images(dataset.splits["val"] if dataset else None, data)
    shape = [data.batch_size, *description.input_size, 3]
    classes = describe_classes(description.classes.names)
    display.fields({"Model": job.checkpoint, "Classes": classes, "Input": f"uint8 {shape}, RGB"})
    display.notes([*invocation.notes, *notes, *data_notes])

    report = {"verdict": "mismatch", "real_images": bool(dataset and data.format != "synthetic")}
    exporter = _Exporter(job, reference, images, display, report)
    with (
        invocation.output_folder() as folder,
        tempfile.TemporaryDirectory(
            "", ".unchecked", folder, ignore_cleanup_errors=True
        ) as scratch,
    ):
        try:
            # The weights first, so that a model.xml never stands without them.
            for file in sorted(exporter.build(dataset, Path(scratch)).iterdir()):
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
    exporter: "_Exporter", model: Path, dataset: Dataset | None, invocation: Invocation
) -> dict[str, str]:
    """Log the export as a model with its scores and its latency. Returns the line on MLflow."""
    job, folder, engine = exporter.job, model.parent, exporter.engine
    own, servable = engine.description, folder / "mlflow_model" if job.log_model else None
    if servable:
        save_mlflow_model(model, own.task, own.classes, servable)
    if not job.tracking.enabled:
        return {}
    figures = exporter.report[own.weights]
    if dataset and not job.int8 and len(dataset.splits["val"]) <= _MOST_SCORED_IMAGES:
        scores = exporter.scores(engine, dataset)
        exporter.display.fields({name: f"{value:.4f}" for name, value in scores.items()})
        figures |= {f"val/{name}": value for name, value in scores.items()}
        write_json(folder / "export.json", exporter.report)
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


def _checkpoint_to_export(job: ExportJob, stored: Checkpoint) -> Checkpoint:
    """The checkpoint with the limits, the canvas and the batch size that the graph will have."""
    stored = stored.with_limits(job.limits)
    values = data_for(job.data, stored.data) | {"batch_size": job.data["batch_size"] or 1}
    data, canvas = settle_data(values, stored.task), stored.canvas
    if canvas and data.preprocessing != stored.data.preprocessing:
        canvas = canvas_for(canvas, data.preprocessing)
    return replace(stored, data=data, canvas=canvas).on_one_canvas()


def _reachable_data(
    job: ExportJob, description: Description, earlier: EarlierRun
) -> tuple[Dataset | None, list[str]]:
    """A plain export does without the data of its training, if that has gone."""
    try:
        splits = ("train", "val") if job.int8 else ("val",)
        dataset = load_dataset(description.data, description.task, splits, earlier=earlier)
        match_to_model(dataset, description.task, description.classes, None)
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


def _describe(result: Comparison, description: Description) -> str:
    things = "detections" if description.task.has_boxes else "images"
    weights = description.weights
    verdict = "judged by its score" if weights == "int8" else result.verdict(weights)
    parts = [f"{verdict}: {result.compared} {things} compared"]
    if result.unpaired:
        parts.append(f"{result.unpaired} on one side only")
    if gaps := ", ".join(f"{name} {value:.1e}" for name, value in result.largest.items()):
        parts.append(f"largest differences: {gaps}")
    return "; ".join(parts)


@dataclass
class _Exporter:
    """Writes each form of the model, and checks it beside the checkpoint."""

    job: ExportJob
    reference: CheckpointEngine
    images: Mapping[str, Image.Image]
    display: Display
    report: dict[str, Any]  # the content of export.json

    def __post_init__(self) -> None:
        self.writer = importlib.import_module(f"anydet.deploy.export.{self.job.format}_file")

    def build(self, dataset: Dataset | None, scratch: Path) -> Path:
        """Return the folder of the files to deliver. Float32 is proved first in every case."""
        from anydet.deploy.export.tracing import trace

        job, description = self.job, self.reference.description
        graph = self.writer.convert(trace(self.reference.model, description, job.fixed_shapes))
        exact = self._save_and_check(graph, description, scratch)
        if job.fp16:
            self.writer.halve_weights(graph)
            description = replace(description, weights="fp16")
            self._save_and_check(graph, description, scratch)
        if job.int8:
            from anydet.deploy.export.quantization import quantize

            assert dataset
            train, description = dataset.splits["train"], replace(description, weights="int8")
            count = min(len(train), job.calibration_images)
            self.display.say(f"\nCalibrating on {count} training images.")
            graph = quantize(graph, self.writer.geometry(graph), train, description, count)
            self._weigh_int8(exact, self._save_and_check(graph, description, scratch), dataset)
        return scratch / description.weights

    def _save_and_check(self, graph: Any, description: Description, scratch: Path) -> Engine:
        path, weights = scratch / description.weights / self.writer.FILE_NAME, description.weights
        path.parent.mkdir()
        self.writer.save(graph, description, path)
        self.engine = engine = open_export(path, self.job.onnx_provider or "auto")
        result = compare(self.reference, engine, self.images)
        size = sum(file.stat().st_size for file in path.parent.iterdir())
        self.report[weights] = {**result.report(weights), "bytes": size, "device": engine.device}
        self.report["verdict"] = result.verdict(weights)
        own, theirs = result.milliseconds["export"], result.milliseconds["pytorch"]
        speed = f"{own:.0f} ms an image in {engine.device}; {theirs:.0f} ms in PyTorch"
        self.display.say()
        lines = {"Check": _describe(result, description), "Latency": speed}
        self.display.fields({"Weights": f"{weights}, {size / 1e6:.1f} MB", **lines})
        if faults := result.faults(weights):
            raise UserError(
                f"In {engine.device}, the export does not match PyTorch: {'; '.join(faults)}.\n"
                "No model was written. Try the other format=, another onnx_provider=, or other "
                "versions of the runtime and torch."
            )
        return engine

    def scores(self, engine: Engine, dataset: Dataset) -> dict[str, float]:
        """The main scores of an export on the validation set."""
        module = run_engine(engine, dataset, "val", self.display)
        return {name: module.scores[f"val/{name}"] or 0.0 for name in module.evaluator.main_scores}

    def _weigh_int8(self, before: Engine, after: Engine, dataset: Dataset) -> None:
        old, new = self.scores(before, dataset), self.scores(after, dataset)
        for weights, scores in (("fp32", old), ("int8", new)):
            self.report[weights] |= {f"val/{name}": value for name, value in scores.items()}
        self.display.fields({k: f"{old[k]:.4f} in fp32, {new[k]:.4f} in int8" for k in old})
        if not any(old.values()):  # a score of 0 cannot drop
            self.report["verdict"] = self.report["int8"]["verdict"] = "unverified"
        drop, name = max((old[name] - new[name], name) for name in old)
        if drop > self.job.int8_max_drop:
            self.report["verdict"] = self.report["int8"]["verdict"] = "mismatch"
            raise UserError(
                f"INT8 lowers {name} by {drop:.4f}, and int8_max_drop={self.job.int8_max_drop}.\n"
                "No model was written. Raise that limit or calibration_images, or drop int8=true."
            )
