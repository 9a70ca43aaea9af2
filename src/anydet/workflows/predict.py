"""`anydet predict`: run a checkpoint or an export on images and videos."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Literal

from anydet.base.bounds import fraction
from anydet.base.settings import parse_settings
from anydet.config.data import (
    check_size_keys,
    with_data_keys,
)
from anydet.config.keys import StoredModelJob
from anydet.console.display import Display, describe_classes
from anydet.deploy.outputs.pictures import CLASSIFIER_SIDE, PICTURE_SIDE, Pictures
from anydet.deploy.outputs.predicted import Predicted, Writer
from anydet.deploy.outputs.prelabels import FOR_CLASSIFIERS, Prelabels
from anydet.deploy.outputs.tables import CocoResults, DoubtfulCounts, Tables
from anydet.deploy.runtime.description import Description
from anydet.deploy.runtime.engine import Engine
from anydet.deploy.runtime.opening import device_for, is_export, open_engine
from anydet.deploy.runtime.predictor import batch_size_of, predict_images
from anydet.deploy.runtime.sources import Source
from anydet.evaluation.counting import USUAL_THRESHOLD
from anydet.results import Result
from anydet.storage.outputs import check_output_dir, write_json
from anydet.structures import Limits
from anydet.workflows.invocation import Invocation
from anydet_runtime.errors import UserError, first_few
from anydet_runtime.inputs.finding import find_images

Tool = Literal["coco", "yolo", "labelme", "cvat", "label_studio"]


@dataclass(frozen=True, kw_only=True)
class PredictJob(StoredModelJob):
    """The keys of `anydet predict`."""

    score_threshold: float | Literal["auto"] | None = None  # type: ignore[assignment]
    source: str | None = None  # an image, a video, a folder or a glob
    accelerator: str = "auto"
    precision: str | None = None  # by default as validated for a checkpoint on a GPU, else fp32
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


def _explain_thresholds(job: PredictJob, own: Description) -> str:
    """Each class's threshold, and where it comes from."""
    if (given := job.limits.score_threshold) is not None:
        return f"{given:g}, as score_threshold says"
    if not (stored := own.thresholds_by_name):
        return f"{USUAL_THRESHOLD}, as the model has none of its own"
    each = [f"{name} {value:.2f}" for name, value in stored.items()]
    if own.counting:
        rests_on = zip(each, own.counting.threshold_images, strict=False)
        each = [f"{text} from {images:,} images" for text, images in rests_on]
    return f"{first_few(each, 6)}; the best F1 in validation"


def _describe_count(job: PredictJob, own: Description, tables: Tables) -> dict[str, str]:
    """The closing lines on what was counted, what was not, and how well the model counts."""
    found = f"{tables.totals.total():,} in {tables.images:,} images"
    if len(own.classes) > 1 and tables.totals:
        found += f": {first_few([f'{n:,} {name}' for name, n in tables.totals.most_common()], 6)}"
    lines = {"Found": found}
    if own.counting and job.limits.score_threshold is None:
        lines["Accuracy"] = f"The model {own.counting.describe()}"
    if tables.too_weak or tables.repeats:
        lines["Left out"] = f"{tables.too_weak:,} detections below their threshold"
    if tables.repeats:
        lines["Left out"] += f", and {tables.repeats:,} that repeat an object"
    return lines


def _predictions(engine: Engine, source: Source, job: PredictJob) -> Iterator[Predicted]:
    picture_side = PICTURE_SIDE if engine.description.task.has_boxes else CLASSIFIER_SIDE
    kept_side = None if job.labels_as else picture_side if job.pictures else 1
    size = batch_size_of(engine, None)
    for batch in source.read(engine.description, size, kept_side, engine.accelerated):
        predictions = predict_images(engine, [fitted for _, _, fitted in batch], job.limits)
        for (name, frame, _), prediction in zip(batch, predictions, strict=True):
            results = prediction.to_coco()
            objects = list(compress(results, prediction.counted))
            yield Predicted(name, frame, results, objects, prediction.size, prediction.doubt)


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
    rule, explained = own.count_rule(job.limits.score_threshold), _explain_thresholds(job, own)
    thresholds = dict(zip(own.classes.names, rule.thresholds, strict=True))
    header = {"Model": job.checkpoint, "Device": engine.device}
    header["Classes"] = describe_classes(own.classes.names)
    header["Images"] = source.describe()

    with invocation.output_folder() as folder:
        display.fields(header | ({"Threshold": explained} if own.task.has_boxes else {}))
        display.notes([*invocation.notes, *notes])
        results = CocoResults(folder, objects_only=job.score_threshold is not None)
        tables, doubtful = Tables(folder, thresholds), DoubtfulCounts(folder)
        pictures = Pictures(folder / "pictures", thresholds, job.picture_threshold)
        writers: list[Writer] = [results, tables, doubtful, *([pictures] if job.pictures else [])]
        if job.labels_as:
            writers.append(Prelabels(folder, source.root, job.labels_as, own.classes, thresholds))
        with ExitStack() as held, display.meter("images", len(source.names)) as meter:
            for writer in writers:
                held.callback(writer.close)
            for predicted in _predictions(engine, source, job):
                for writer in writers:
                    writer.add(predicted)
                number = predicted.frame.number
                meter.update(source.done, "" if number is None else f"frame {number}")

        metrics = {"images": tables.images, "predictions": results.count}
        write_json(folder / "metrics.json", metrics)
        _report_unreadable(source.unreadable, tables.images, folder, display)
        if doubtful.count:
            listed = f"{doubtful.file.name} lists {doubtful.count:,} of the counts"
            display.notes([f"{listed}. The first is of {doubtful.first}."])
        if job.pictures and results.count and not pictures.drawn:
            given = job.picture_threshold
            bar = "its threshold" if given is None else f"picture_threshold={given}"
            display.notes([f"No score reaches {bar}, so none is drawn."])
        counts = _describe_count(job, own, tables)
        labels = {"Pre-labels": f"{folder / 'labels'}; start with label_next.csv"}
        display.fields({**counts, **(labels if job.labels_as else {}), "Outputs": folder})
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
