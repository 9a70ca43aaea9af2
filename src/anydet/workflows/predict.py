"""`anydet predict`: run a checkpoint or an export on images, videos and cameras."""

import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any, Literal

from anydet.base.bounds import at_least, fraction, positive
from anydet.base.settings import parse_settings
from anydet.config.data import check_size_keys, with_data_keys
from anydet.config.keys import StoredModelJob
from anydet.console.display import describe_classes
from anydet.datasets.stored_settings import data_of
from anydet.deploy.opening import device_for, open_engine
from anydet.deploy.pictures import Pictures
from anydet.deploy.prelabels.label_files import Tool
from anydet.deploy.prelabels.writer import FOR_CLASSIFIERS, Prelabels
from anydet.deploy.sizes import Sizes
from anydet.results import PredictResult
from anydet.storage.outputs import check_output_dir
from anydet.weights.places import model_file
from anydet.workflows.invocation import Invocation
from anydet_runtime.engines.engine import Engine
from anydet_runtime.engines.opening import is_export
from anydet_runtime.errors import UserError
from anydet_runtime.job import Job, keep_nothing
from anydet_runtime.outputs.pixel_size import PixelSize
from anydet_runtime.outputs.predicted import Predicted, Writer
from anydet_runtime.pictures.drawing import shrunk
from anydet_runtime.pictures.predictions import CLASSIFIER_SIDE, PICTURE_SIDE
from anydet_runtime.predict.live import open_source
from anydet_runtime.predict.sources import Keep, Source
from anydet_runtime.scope import Scope
from anydet_runtime.structures import Limits
from anydet_runtime.tracking.lines import parse_lines

_INSTALL_TRACKER = 'pip install "anydet[track]", or pip install -e ".[track]" in a clone.'
_HOUR = 3600  # in seconds


@dataclass(frozen=True, kw_only=True)
class PredictJob(StoredModelJob):
    """The keys of `anydet predict`."""

    score_threshold: float | Literal["auto"] | None = None  # type: ignore[assignment]
    source: str | int | None = None  # an image, a video, a folder, a glob, 0 or rtsp://...
    watch_seconds: float | None = positive(None)  # for a camera; by default until Ctrl-C
    accelerator: str = "auto"
    precision: str | None = None  # by default as validated for a checkpoint on a GPU, else fp32
    openvino_device: str | None = None  # for a model.xml: CPU, GPU or NPU
    classes: tuple[str | int | float, ...] | str | int | None = None  # [NAME,...]; by default all
    track: bool = False  # count each object of a video once
    lines: Any = None  # [[x1,y1,x2,y2],...]: track, and count the crossings of these
    frame_stride: int = at_least(1, 1)  # read every Nth frame of a video
    pixel_size: str | float | None = None  # such as 0.2mm; adds sizes in that unit
    pictures: bool = True
    picture_threshold: float | None = fraction(None)  # by default, what is counted is drawn
    labels_as: Tool | None = None  # pre-labels: coco, yolo, labelme, cvat or label_studio

    def check(self) -> None:
        if not 0 <= (self.limits.score_threshold or 0) <= 1:
            raise UserError(f"score_threshold={self.score_threshold} must be from 0 to 1, or auto.")

    @property
    def limits(self) -> Limits:
        given = self.score_threshold
        return Limits(None if isinstance(given, str) else given, self.max_detections)

    @property
    def scope(self) -> Scope:
        given = () if self.classes is None else self.classes
        names = given if isinstance(given, tuple) else (given,)  # a name may look like a number
        return Scope(tuple(map(str, names)), self.track, parse_lines(self.lines))


def _open(job: PredictJob, path: Path, limits: Limits) -> Engine:
    device = device_for(path, job.accelerator, job.openvino_device, job.onnx_provider)
    engine = open_engine(path, device, job.precision, limits, job.scope.check_classes)
    engine.description = with_data_keys(engine.description, job.data, is_export(path))
    return engine


def _what_to_keep(job: PredictJob, detects: bool) -> Keep:
    """Of each image: pre-labels need all of it, and pictures a smaller copy."""
    if job.labels_as:
        return lambda image: image
    side = PICTURE_SIDE if detects else CLASSIFIER_SIDE
    return partial(shrunk, long_side=side) if job.pictures else keep_nothing


def predict(invocation: Invocation, stop: Event | None = None) -> PredictResult:
    """Run a model on the files or the camera that `source` names. `stop` ends a camera's run."""
    job = parse_settings(PredictJob, invocation.config)
    if not job.checkpoint or job.source in (None, ""):
        raise UserError("predict needs checkpoint=FILE, and source=FILE, FOLDER, GLOB or CAMERA.")
    with open_source(str(job.source), job.frame_stride, job.watch_seconds, stop) as source:
        return _predict(job, job.checkpoint, source, invocation)


def _predict(
    job: PredictJob, checkpoint: str, source: Source, invocation: Invocation
) -> PredictResult:
    display, is_endless = invocation.display, source.live and not job.watch_seconds
    if job.labels_as and is_endless:
        raise UserError(
            "Pre-labels copy every frame, so with a camera they need watch_seconds=N. "
            "frame_stride=N takes fewer frames."
        )
    pixel_size = None if job.pixel_size is None else PixelSize.parse(job.pixel_size)
    scope, place = job.scope, Path(str(job.source)).expanduser()
    check_output_dir(job.output_dir, [str(place)] if not source.live and place.is_dir() else [])
    scope.check_source(source, _INSTALL_TRACKER)
    engine = scope.open(partial(_open, job, model_file(checkpoint)), job.limits)
    own = engine.description
    notes = check_size_keys(data_of(own), invocation.overrides)
    if job.labels_as and not own.detects and job.labels_as not in FOR_CLASSIFIERS:
        raise UserError(f"A classifier's pre-labels need labels_as={' or '.join(FOR_CLASSIFIERS)}.")
    if job.pictures and is_endless:  # it would fill the disk
        notes += ["The drawn video ends after an hour. With watch_seconds=N, it holds all of them."]
    run = Job(engine, source, job.limits, job.score_threshold is not None, pixel_size, scope)

    with invocation.output_folder() as folder:
        classes = describe_classes(own.classes.names)
        display.fields({"Model": checkpoint, "Classes": classes, **run.describe()})
        display.notes([*invocation.notes, *notes])
        pictures = Pictures(
            folder / "pictures",
            run.thresholds,
            job.picture_threshold,
            own.classes.skeleton,
            _HOUR if is_endless else math.inf,
        )
        writers: list[Writer] = [pictures] if job.pictures else []
        writers += [Sizes(folder, run.table)]
        if job.labels_as:
            writers += [Prelabels(folder, source.root, job.labels_as, own.classes, run.thresholds)]
        title, total = ("frame", 0) if source.live else ("files", len(source.names))
        with display.meter(title, total) as meter:

            def say(note: str) -> None:
                with meter.set_aside():
                    display.notes([note])

            def show_progress(predicted: Predicted) -> None:
                if source.live:
                    meter.update(predicted.frame.number or 0, f"{len(predicted.objects)} in view")
                else:
                    meter.update(*source.progress(predicted.name, predicted.frame))

            source.say = say
            report = run.run(folder, writers, _what_to_keep(job, own.detects), show_progress)

        display.notes(report.notes)
        if job.pictures and report.metrics["predictions"] and not pictures.drawn:
            given = job.picture_threshold
            bar = "its threshold" if given is None else f"picture_threshold={given}"
            bar += " for long enough to be tracked" * scope.tracks
            display.notes([f"No score reaches {bar}, so none is drawn."])
        labels = {"Pre-labels": f"{folder / 'labels'}; start with label_next.csv"}
        display.fields({**report.lines, **(labels if job.labels_as else {}), "Outputs": folder})
    return PredictResult(metrics=report.metrics, output_dir=folder)
