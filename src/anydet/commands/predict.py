"""`anydet predict`: run a checkpoint or an export on images."""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from PIL import Image

from anydet.bounds import fraction, positive
from anydet.commands.console import describe_classes, make_console, print_fields, print_notes
from anydet.commands.data_settings import settle_data
from anydet.commands.outputs import check_output_dir, create_output_dir, write_json
from anydet.commands.stored_data import data_for, data_for_export
from anydet.data.path_lengths import check_length
from anydet.deploy.engine import Engine
from anydet.deploy.inputs import load_image
from anydet.deploy.opening import device_for, is_export, open_engine
from anydet.deploy.predictor import predict_images
from anydet.deploy.sources import find_images
from anydet.errors import UserError, first_few, first_line
from anydet.evaluation.coco_results import Result
from anydet.evaluation.drawing import Mark, draw, scored_name
from anydet.meter import Meter
from anydet.settings import parse_settings


@dataclass(frozen=True, kw_only=True)
class PredictJob:
    checkpoint: str | None
    source: str | None
    output_dir: str | None
    accelerator: str
    precision: str
    openvino_device: str | None
    pictures: bool
    data: dict[str, Any]
    onnx_provider: str | None = None
    picture_threshold: float = fraction(0.3)
    score_threshold: float | None = fraction(None)
    max_detections: int | None = positive(None)


def _open(job: PredictJob, path: Path) -> Engine:
    device = device_for(path, job.accelerator, job.openvino_device, job.onnx_provider)
    engine = open_engine(path, device, job.precision, job.score_threshold, job.max_detections)
    own = engine.description
    if is_export(path):
        data = data_for_export(job.data, own)
    else:
        data = settle_data(data_for(job.data, own.data), own.task)
    engine.description = replace(own, data=data)
    return engine


def _read_ahead(
    root: Path, names: list[str], size: int
) -> Iterator[list[tuple[str, Image.Image | UserError]]]:
    """Yield batches. The next one is decoded while the caller works on this one."""

    def read(name: str) -> tuple[str, Image.Image | UserError]:
        try:
            return name, load_image(root / name)
        except UserError as error:
            return name, UserError(str(error))  # without the traceback, which holds pixels

    with ThreadPoolExecutor(min(size, 8)) as pool:
        coming = pool.map(read, names[:size])
        for start in range(size, len(names) + size, size):
            ready, coming = list(coming), pool.map(read, names[start : start + size])
            yield ready


def _picture(
    image: Image.Image, entries: list[Result], names: tuple[str, ...], threshold: float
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
    # The old suffix stays in the name, so that a.png and a.jpg do not meet.
    try:
        while path.suffix.lower() not in (".jpg", ".jpeg") or path.exists():
            path = path.with_name(f"{path.name}.jpg")
        check_length(path, "Choose a shorter output_dir, or set pictures=false")
        path.parent.mkdir(parents=True, exist_ok=True)
        picture.save(path, "JPEG", quality=90)
    except OSError as error:
        raise UserError(
            f"{path} cannot be written: {error.strerror or first_line(error)}. Choose another "
            "output_dir, or set pictures=false."
        ) from error


def run(config: dict[str, Any]) -> None:
    job, console = parse_settings(PredictJob, config), make_console()
    if not (job.checkpoint and job.source):
        raise UserError("predict needs checkpoint=FILE, and source=IMAGE, FOLDER or GLOB.")
    root, names = find_images(job.source)
    check_output_dir(job.output_dir, [job.source] * Path(job.source).is_dir())
    engine = _open(job, Path(job.checkpoint).expanduser())
    classes, folder = engine.description.classes.names, create_output_dir(config, "predict")
    header = {
        "Model": job.checkpoint,
        "Device": engine.device,
        "Classes": describe_classes(classes),
    }
    print_fields(console, header | {"Images": f"{len(names):,} in {root}"})

    unreadable: dict[str, str] = {}
    done = written = strong = 0
    with (
        Meter(console, "images", len(names)) as meter,
        (folder / "predictions.json").open("w", encoding="utf-8") as file,
    ):
        file.write("[")
        try:
            for batch in _read_ahead(root, names, engine.description.data.batch_size):
                unreadable |= {name: str(x) for name, x in batch if isinstance(x, UserError)}
                images = {name: x for name, x in batch if isinstance(x, Image.Image)}
                predictions = predict_images(engine, list(images.values()))
                for (name, image), prediction in zip(images.items(), predictions, strict=True):
                    for entry in (entries := prediction.to_coco()):
                        file.write("," * bool(written) + "\n")
                        file.write(json.dumps({"image_id": name, "file_name": name, **entry}))
                        written += 1
                        strong += entry["score"] >= job.picture_threshold or "top" in entry
                    if job.pictures:
                        picture = _picture(image, entries, classes, job.picture_threshold)
                        _save_picture(picture, folder / "pictures" / name)
                meter.update(done := done + len(batch))
        finally:  # an interrupted run leaves valid JSON too
            file.write("\n]\n")

    totals = {"images": done - len(unreadable), "predictions": written}
    write_json(folder / "metrics.json", totals)
    if unreadable:
        write_json(folder / "unreadable.json", unreadable)
        causes = first_few([cause.rstrip(".") for cause in unreadable.values()], 5)
        if not totals["images"]:
            raise UserError(f"{causes}. No image is left to predict on.")
        print_notes(
            console, [f"{len(unreadable)} skipped, all listed in unreadable.json: {causes}."]
        )
    if job.pictures and written and not strong:
        print_notes(
            console,
            [f"No score reaches picture_threshold={job.picture_threshold}, so none is drawn."],
        )
    print_fields(
        console, {"Found": f"{written:,} in {totals['images']:,} images", "Outputs": folder}
    )
