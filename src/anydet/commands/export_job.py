"""The `export` command's config, typed, and the model and data that it names."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from anydet.bounds import fraction, positive
from anydet.commands.data_settings import settle_data
from anydet.commands.stored_data import data_for, names_data
from anydet.data.canvases import canvas_for
from anydet.data.dataset import Dataset, load_dataset
from anydet.data.matching import match_to_model
from anydet.deploy.description import Description
from anydet.deploy.onnx_providers import provider_named
from anydet.deploy.opening import is_export
from anydet.errors import UserError, first_line
from anydet.extras import require_for_exports
from anydet.models.build import describe_architecture
from anydet.settings import parse_settings
from anydet.training.checkpoints import Checkpoint, load_checkpoint


@dataclass(frozen=True, kw_only=True)
class ExportJob:
    checkpoint: str | None
    output_dir: str | None
    format: Literal["onnx", "openvino"]
    fp16: bool
    int8: bool
    fixed_shapes: bool
    data: dict[str, Any]
    onnx_provider: str | None = None
    calibration_images: int = positive(300)
    int8_max_drop: float = fraction(0.02)
    score_threshold: float | None = fraction(None)
    max_detections: int | None = positive(None)


def parse_export_job(config: dict[str, Any]) -> ExportJob:
    job = parse_settings(ExportJob, config)
    if not job.checkpoint or is_export(Path(job.checkpoint)):
        raise UserError("export needs checkpoint=FILE, such as OUTPUT_DIR/checkpoints/best.ckpt.")
    if job.fp16 and (job.int8 or job.format != "openvino"):
        raise UserError("fp16=true needs format=openvino, and goes without int8=true.")
    if job.onnx_provider and job.format != "onnx":
        raise UserError("onnx_provider is for format=onnx. Drop one of them.")
    if job.onnx_provider and job.onnx_provider.lower() != "auto":
        provider_named(job.onnx_provider.lower())  # a slip shows before the long trace
    runtime = "onnxruntime" if job.format == "onnx" else "openvino"
    require_for_exports("Exporting", "onnx", "onnxscript", runtime, *["nncf"] * job.int8)
    return job


def checkpoint_to_export(job: ExportJob) -> Checkpoint:
    """The checkpoint with the limits, the canvas and the batch size that the graph will have."""
    assert job.checkpoint
    stored = load_checkpoint(Path(job.checkpoint).expanduser())
    values = data_for(job.data, stored.data) | {"batch_size": job.data["batch_size"] or 1}
    data = settle_data(values, describe_architecture(stored.model.architecture)[1])
    canvas = stored.canvas
    if canvas and data.preprocessing != stored.data.preprocessing:
        canvas = canvas_for(canvas, data.preprocessing)
    limited = stored.with_limits(job.score_threshold, job.max_detections)
    return replace(limited, data=data, canvas=canvas).on_one_canvas()


def reachable_data(job: ExportJob, description: Description) -> tuple[Dataset | None, list[str]]:
    """A plain export does without the data of its training, if that has gone."""
    try:
        splits = ("train", "val") if job.int8 else ("val",)
        dataset = load_dataset(description.data, description.task, splits)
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
    return dataset, []
