"""`anydet predict`: run a checkpoint or an export on images and videos."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from anydet.bounds import fraction
from anydet.config.data import (
    check_size_keys,
    with_data_keys,
)
from anydet.config.keys import StoredModelJob
from anydet.deploy.outputs.pictures import PICTURE_SIDE, Pictures
from anydet.deploy.outputs.predicted import Predicted, Writer
from anydet.deploy.outputs.prelabels import FOR_CLASSIFIERS, Prelabels
from anydet.deploy.outputs.tables import CocoResults, Tables
from anydet.deploy.runtime.description import Description
from anydet.deploy.runtime.engine import Engine
from anydet.deploy.runtime.opening import device_for, is_export, open_engine
from anydet.deploy.runtime.predictor import USUAL_THRESHOLD, batch_size_of, predict_images
from anydet.deploy.runtime.sources import Source, find_images
from anydet.display import Display, describe_classes
from anydet.errors import UserError, first_few
from anydet.results import Result
from anydet.settings import parse_settings
from anydet.storage.outputs import check_output_dir, write_json
from anydet.structures import Limits
from anydet.workflows.invocation import Invocation

Tool = Literal["coco", "yolo", "labelme", "cvat", "label_studio"]


@dataclass(frozen=True, kw_only=True)
class PredictJob(StoredModelJob):
    """The keys of `anydet predict`."""

    score_threshold: float | Literal["auto"] | None = None  # type: ignore[assignment]
    source: str | None = None  # an image, a video, a folder or a glob
    accelerator: str = "auto"
    precision: str = "fp32"
    openvino_device: str | None = None  # for a model.xml: CPU, GPU or NPU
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


def _open(job: PredictJob, path: Path) -> Engine:
    device = device_for(path, job.accelerator, job.openvino_device, job.onnx_provider)
    engine = open_engine(path, device, job.precision, job.limits)
    engine.description = with_data_keys(engine.description, job.data, is_export(path))
    return engine


def _thresholds(job: PredictJob, own: Description) -> tuple[dict[str, float], str]:
    """The score from which each class counts, and a sentence that says so."""
    if (given := job.limits.score_threshold) is not None:
        return dict.fromkeys(own.classes.names, given), f"{given:g}, as score_threshold says"
    if stored := own.thresholds_by_name:
        each = first_few([f"{name} {value:.2f}" for name, value in stored.items()], 6)
        return stored, f"{each}; the best F1 in validation"
    usual = dict.fromkeys(own.classes.names, USUAL_THRESHOLD)
    return usual, f"{USUAL_THRESHOLD}, as the model has none of its own"


def _predictions(
    engine: Engine, source: Source, thresholds: dict[str, float], job: PredictJob
) -> Iterator[Predicted]:
    kept_side = None if job.labels_as else PICTURE_SIDE if job.pictures else 1
    for batch in source.read(engine.description, batch_size_of(engine, None), kept_side):
        predictions = predict_images(engine, [fitted for _, _, fitted in batch])
        for (name, frame, _), prediction in zip(batch, predictions, strict=True):
            results = prediction.to_coco()
            objects = [
                x for x in results if "top" in x or x["score"] >= thresholds[x["category_name"]]
            ]
            yield Predicted(name, frame, results, objects, prediction.size)


def predict(invocation: Invocation) -> Result:
    """Run a model on the images and the videos that `source` names."""
    job, display = parse_settings(PredictJob, invocation.config), invocation.display
    if not (job.checkpoint and job.source):
        raise UserError("predict needs checkpoint=FILE, and source=IMAGE, VIDEO, FOLDER or GLOB.")
    source = Source(*find_images(job.source))
    check_output_dir(job.output_dir, [job.source] if Path(job.source).is_dir() else [])
    engine = _open(job, Path(job.checkpoint).expanduser())
    own, notes = engine.description, check_size_keys(engine.description.data, invocation.overrides)
    if job.labels_as and not own.task.has_boxes and job.labels_as not in FOR_CLASSIFIERS:
        raise UserError(f"A classifier's pre-labels need labels_as={' or '.join(FOR_CLASSIFIERS)}.")
    thresholds, explained = _thresholds(job, own)
    header = {"Model": job.checkpoint, "Device": engine.device}
    header["Classes"] = describe_classes(own.classes.names)
    header["Images"] = source.describe()

    with invocation.output_folder() as folder:
        display.fields(header | ({"Threshold": explained} if own.task.has_boxes else {}))
        display.notes([*invocation.notes, *notes])
        results = CocoResults(folder, objects_only=job.score_threshold == "auto")
        tables = Tables(folder, thresholds)
        pictures = Pictures(folder / "pictures", thresholds, job.picture_threshold)
        writers: list[Writer] = [results, tables, *([pictures] if job.pictures else [])]
        if job.labels_as:
            writers.append(Prelabels(folder, source.root, job.labels_as, own.classes, thresholds))
        images, full = 0, list[str]()
        with ExitStack() as held, display.meter("images", len(source.names)) as meter:
            for writer in writers:
                held.callback(writer.close)
            for predicted in _predictions(engine, source, thresholds, job):
                for writer in writers:
                    writer.add(predicted)
                images, number = images + 1, predicted.frame.number
                if len(predicted.objects) == own.max_detections and len(full) < 3:
                    full.append(predicted.name)
                meter.update(source.done, "" if number is None else f"frame {number}")

        metrics = {"images": images, "predictions": results.count}
        write_json(folder / "metrics.json", metrics)
        _report_unreadable(source.unreadable, images, folder, display)
        if full:
            limit = f"max_detections={own.max_detections}"
            display.notes([f"The counts of {first_few(full)} stop at {limit}. Raise it."])
        if job.pictures and results.count and not pictures.drawn:
            given = job.picture_threshold
            bar = "its threshold" if given is None else f"picture_threshold={given}"
            display.notes([f"No score reaches {bar}, so none is drawn."])
        found = f"{tables.totals.total():,} in {images:,} images"
        if len(own.classes) > 1 and tables.totals:
            found += (
                f": {first_few([f'{n:,} {name}' for name, n in tables.totals.most_common()], 6)}"
            )
        labels = {"Pre-labels": f"{folder / 'labels'}; start with label_next.csv"}
        display.fields({"Found": found, **(labels if job.labels_as else {}), "Outputs": folder})
    return Result(metrics=metrics, output_dir=folder)


def _report_unreadable(
    unreadable: dict[str, str], images: int, folder: Path, display: Display
) -> None:
    if not unreadable:
        return
    unreadable = dict(sorted(unreadable.items()))
    write_json(folder / "unreadable.json", unreadable)
    causes = first_few([cause.rstrip(".") for cause in unreadable.values()], 5)
    if not images:
        raise UserError(f"{causes}. No image is left to predict on.")
    display.notes([f"{len(unreadable)} not read in full, all listed in unreadable.json: {causes}."])
