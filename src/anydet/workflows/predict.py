"""`anydet predict`: run a checkpoint or an export on images."""

import os
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from PIL import Image

from anydet.bounds import fraction
from anydet.config.data import check_size_keys, data_for, data_for_export, settle_data
from anydet.config.keys import StoredModelJob
from anydet.data.settings import DataSettings
from anydet.deploy.runtime.engine import Engine
from anydet.deploy.runtime.inputs import load_image
from anydet.deploy.runtime.opening import device_for, is_export, open_engine
from anydet.deploy.runtime.predictor import batch_size_of, predict_images
from anydet.deploy.runtime.sources import find_images
from anydet.display import describe_classes
from anydet.errors import UserError, first_few, first_line
from anydet.evaluation.coco_results import Result as Entry
from anydet.meter import Meter
from anydet.reports.drawing import Mark, draw, scored_name
from anydet.results import Result
from anydet.settings import parse_settings
from anydet.storage.atomic import replacing
from anydet.storage.cache import short_hash
from anydet.storage.json_list import JsonList
from anydet.storage.outputs import check_output_dir, write_json
from anydet.storage.path_lengths import check_length
from anydet.workflows.invocation import Invocation

_LONGEST_NAME = 230  # in bytes; a disk allows 255, and suffixes are still to come


@dataclass(frozen=True, kw_only=True)
class PredictJob(StoredModelJob):
    """The keys of `anydet predict`."""

    source: str | None = None  # an image, a folder or a glob
    accelerator: str = "auto"
    precision: str = "fp32"
    openvino_device: str | None = None  # for a model.xml: CPU, GPU or NPU
    pictures: bool = True
    picture_threshold: float = fraction(0.3)  # the lowest score that is drawn


def _open(job: PredictJob, path: Path) -> Engine:
    device = device_for(path, job.accelerator, job.openvino_device, job.onnx_provider)
    engine = open_engine(path, device, job.precision, job.limits)
    own = engine.description
    if is_export(path):
        data = data_for_export(job.data, own)
    else:
        data = settle_data(data_for(job.data, own.data), own.task)
    engine.description = replace(own, data=data)
    return engine


def _read_ahead(
    root: Path, names: list[str], data: DataSettings, size: int
) -> Iterator[list[tuple[str, Image.Image | UserError]]]:
    """Yield batches. The next one is decoded while the caller works on this one."""

    def read(name: str) -> tuple[str, Image.Image | UserError]:
        try:
            return name, load_image(root / name, data)
        except UserError as error:
            return name, UserError(str(error))  # without the traceback, which holds pixels

    with ThreadPoolExecutor(min(size, 8)) as pool:
        coming = pool.map(read, names[:size])
        for start in range(size, len(names) + size, size):
            ready, coming = list(coming), pool.map(read, names[start : start + size])
            yield ready


def _picture(
    image: Image.Image, entries: list[Entry], names: tuple[str, ...], threshold: float
) -> Image.Image:
    if entries and "top" in entries[0]:
        return draw(image, lines=[scored_name(**best) for best in entries[0]["top"][:3]])
    marks = [
        Mark(
            entry["bbox"],
            names.index(entry["category_name"]),
            scored_name(entry["category_name"], entry["score"]),
            entry.get("segmentation"),
        )
        for entry in entries
        if entry["score"] >= threshold
    ]
    return draw(image, marks)


def _save_picture(picture: Image.Image, path: Path) -> None:
    if len(name := os.fsencode(path.name)) > _LONGEST_NAME:
        path = path.with_name(f"{name[:200].decode('utf-8', 'ignore')}-{short_hash(name)}")
    try:
        # The old suffix stays in the name, so that a.png and a.jpg do not meet.
        while path.suffix.lower() not in (".jpg", ".jpeg") or path.exists():
            path = path.with_name(f"{path.name}.jpg")
        check_length(path, "Choose a shorter output_dir, or set pictures=false")
        with replacing(path) as file:
            picture.save(file, "JPEG", quality=90)
    except OSError as error:
        raise UserError(
            f"{path} cannot be written: {error.strerror or first_line(error)}. Choose another "
            "output_dir, or set pictures=false."
        ) from error


def _write_predictions(
    job: PredictJob, engine: Engine, root: Path, names: list[str], folder: Path, meter: Meter
) -> tuple[Counter[str], dict[str, str]]:
    """Return counts of the images, the predictions and the drawn ones; and the unreadable files."""
    counts, unreadable = Counter[str](), dict[str, str]()
    results, classes = JsonList(folder / "predictions.json"), engine.description.classes.names
    for batch in _read_ahead(root, names, engine.description.data, batch_size_of(engine, None)):
        unreadable |= {name: str(x) for name, x in batch if isinstance(x, UserError)}
        images = {name: x for name, x in batch if isinstance(x, Image.Image)}
        predictions = predict_images(engine, list(images.values()))
        for (name, image), prediction in zip(images.items(), predictions, strict=True):
            entries = prediction.to_coco()
            results.extend({"image_id": name, "file_name": name, **entry} for entry in entries)
            counts["predictions"] += len(entries)
            counts["drawn"] += sum(
                e["score"] >= job.picture_threshold or "top" in e for e in entries
            )
            if job.pictures:
                picture = _picture(image, entries, classes, job.picture_threshold)
                _save_picture(picture, folder / "pictures" / name)
        counts["images"] += len(images)
        meter.update(counts["images"] + len(unreadable))
    return counts, unreadable


def predict(invocation: Invocation) -> Result:
    """Run a model on the images that `source` names."""
    job, display = parse_settings(PredictJob, invocation.config), invocation.display
    if not (job.checkpoint and job.source):
        raise UserError("predict needs checkpoint=FILE, and source=IMAGE, FOLDER or GLOB.")
    root, names = find_images(job.source)
    check_output_dir(job.output_dir, [job.source] if Path(job.source).is_dir() else [])
    engine = _open(job, Path(job.checkpoint).expanduser())
    notes = check_size_keys(engine.description.data, invocation.overrides)
    classes, images = (
        describe_classes(engine.description.classes.names),
        f"{len(names):,} in {root}",
    )
    with invocation.output_folder() as folder:
        display.fields(
            {"Model": job.checkpoint, "Device": engine.device, "Classes": classes, "Images": images}
        )
        display.notes([*invocation.notes, *notes])
        with display.meter("images", len(names)) as meter:
            counts, unreadable = _write_predictions(job, engine, root, names, folder, meter)
        metrics = {name: counts[name] for name in ("images", "predictions")}
        write_json(folder / "metrics.json", metrics)
        if unreadable:
            write_json(folder / "unreadable.json", unreadable)
            causes = first_few([cause.rstrip(".") for cause in unreadable.values()], 5)
            if not counts["images"]:
                raise UserError(f"{causes}. No image is left to predict on.")
            display.notes([f"{len(unreadable)} skipped, all listed in unreadable.json: {causes}."])
        if job.pictures and counts["predictions"] and not counts["drawn"]:
            threshold = f"picture_threshold={job.picture_threshold}"
            display.notes([f"No score reaches {threshold}, so none is drawn."])
        found = f"{counts['predictions']:,} in {counts['images']:,} images"
        display.fields({"Found": found, "Outputs": folder})
    return Result(metrics=metrics, output_dir=folder)
