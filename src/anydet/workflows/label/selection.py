"""`anydet label make=selection`: which photos and frames to label first."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from anydet.config.data import settle_data
from anydet.console.display import Display
from anydet.datasets.dataset import survey_dataset
from anydet.datasets.drafts import LIST_NAME
from anydet.datasets.images import read_image
from anydet.datasets.index import Index
from anydet.datasets.settings import DataSettings
from anydet.datasets.splits.near_duplicates import without_repeats
from anydet.deploy.opening import open_engine
from anydet.deploy.prelabels.copies import Copies
from anydet.deploy.prelabels.label_order import weights_of
from anydet.deploy.prelabels.variety import by_variety
from anydet.hardware.selection import HardwareRequest, select_hardware
from anydet.reports.files import write_csv
from anydet.results import LabelResult
from anydet.storage.outputs import check_output_dir, write_json
from anydet.weights.places import model_file
from anydet.workflows.invocation import Invocation
from anydet.workflows.label.candidates import Candidate, Survey
from anydet.workflows.label.embedding import SIZE, Embedder
from anydet.workflows.label.settings import LabelJob
from anydet_runtime.engines.engine import Engine
from anydet_runtime.engines.opening import is_export
from anydet_runtime.errors import UserError
from anydet_runtime.inputs.finding import find_images
from anydet_runtime.job import list_unreadable
from anydet_runtime.predict.sources import PixelValues, Source
from anydet_runtime.structures import Limits


def _open(job: LabelJob, place: str) -> Engine:
    """The model, as `predict` would run it. An export chooses its own device."""
    path = model_file(place)
    accelerator = "auto" if is_export(path) and job.accelerator != "cpu" else job.accelerator
    precision = None if job.precision == "auto" or is_export(path) else job.precision
    return open_engine(path, accelerator, precision, Limits())


def _labelled_part(index: Index, source: Path) -> Index:
    """Without the source's images that have no objects: YOLO takes unlabelled ones for empty."""
    labelled, root = np.diff(index.object_offsets) > 0, source.resolve()
    for row in np.flatnonzero(~labelled).tolist():
        labelled[row] = not Path(index.file(row)).parent.resolve().is_relative_to(root)
    return index.select_images(np.flatnonzero(labelled))


def _labelled_splits(data: DataSettings, source: Path) -> list[Index]:
    """Validation and test images count too: their near-duplicates must not train."""
    dataset = survey_dataset(data, None)
    usable = (index for split, index in dataset.splits.items() if split not in dataset.unusable)
    return [_labelled_part(index, source) for index in usable]


def _pixel_values(data: DataSettings, splits: list[Index], engine: Engine | None) -> PixelValues:
    """One scale for all images of more than 8 bits: the given one, the model's, or the labels'."""
    given = None if isinstance(data.pixel_range, str) else data.pixel_range
    ends, bands = engine.description.pixel_values if engine else (None, None)
    return given or ends or (splits[0].pixel_range if splits else None), data.bands or bands


def _labelled_images(
    splits: list[Index], values: PixelValues, display: Display
) -> Iterator[Image.Image]:
    splits = [replace(index, pixel_range=values[0], bands=values[1]) for index in splits]
    rows = [(index, row) for index in splits for row in range(len(index))]
    with display.meter("labelled images", len(rows)) as meter:
        for done, (index, row) in enumerate(rows):
            meter.update(done)
            yield read_image(index, row, SIZE)


def _choose(survey: Survey, count: int) -> list[Candidate]:
    """Up to `count` candidates, in the order in which to label them."""
    if not (candidates := survey.candidates):
        return []
    doubts = np.array([each.doubt or 0 for each in candidates])
    weights = weights_of(doubts, np.array([each.objects == 0 for each in candidates]))
    weights = np.pad(weights, (survey.labelled, 0), constant_values=1)
    order = by_variety(np.concatenate(survey.features), weights, survey.labelled)
    rows = without_repeats(np.concatenate(survey.thumbnails), order, survey.labelled)
    return [candidates[row - survey.labelled] for row in islice(rows, count)]


def _copy_out(
    chosen: list[Candidate], copies: Copies, values: PixelValues, display: Display
) -> list[str]:
    """Read the chosen images again, at their full size. Return the names of their copies."""
    names = {(each.name, each.number): "" for each in chosen}
    source, done = Source(copies.root, sorted({each.name for each in chosen})), 0
    with display.meter("copies", len(chosen)) as meter:
        for name, frame in source.images(lambda *image: image, values):
            if (name, frame.number) in names:
                names[name, frame.number], done = copies.add(name, frame), done + 1
            meter.update(done)
    if lost := [name for (name, _), copy in names.items() if not copy]:
        raise UserError(f"{copies.root / lost[0]} has changed since it was read. Run this again.")
    return list(names.values())


def _why_fewer(survey: Survey, chosen: int, count: int) -> str:
    others = "another, or of a labelled image" if survey.labelled else "another"
    causes = {f"near-duplicates of {others}": survey.images - survey.blank - chosen}
    causes["blank"] = survey.blank
    left_out = "".join(f"; {n:,} are {cause}" for cause, n in causes.items() if n)
    return f"There are only {chosen:,} distinct images for count={count}{left_out}."


def make(job: LabelJob, invocation: Invocation) -> LabelResult:
    """Copy out `count` images that cover the source's variety, and list them."""
    if not (job.source and job.count):
        raise UserError("make=selection needs source=FOLDER, VIDEO or GLOB, and count=N.")
    source, display = Source(*find_images(job.source)), invocation.display
    data = settle_data(job.data, None)
    place = Path(job.source).expanduser()
    check_output_dir(job.output_dir, [str(place) if place.is_dir() else None, *data.places])
    hardware = select_hardware(HardwareRequest(job.accelerator, job.precision))
    engine = _open(job, job.checkpoint) if job.checkpoint else None
    splits = _labelled_splits(data, source.root) if job.has_data else []
    values, survey = _pixel_values(data, splits, engine), Survey(Embedder(hardware))

    with invocation.output_folder() as folder:
        fields = {"Device": hardware.describe(), "Files": source.describe()}
        fields |= {"Model": job.checkpoint} if job.checkpoint else {}
        fields |= {"Labelled": f"{sum(map(len, splits)):,} images"} if job.has_data else {}
        display.fields(fields)
        display.notes([*invocation.notes, *hardware.notices])
        survey.add_labelled(_labelled_images(splits, values, display))
        with display.meter("files", len(source.names)) as meter:
            survey.add_source(source, values, engine, meter)
        display.notes(list_unreadable(source, folder, survey.images))

        chosen = _choose(survey, job.count)
        names = _copy_out(chosen, Copies(folder / "images", source.root), values, display)
        header = "file_name", "source", "frame", "uncertainty", "objects"
        rows = [
            (name, each.name, each.number, each.doubt and round(each.doubt, 3), each.objects)
            for name, each in zip(names, chosen, strict=True)
        ]
        write_csv(folder / LIST_NAME, header, rows)
        metrics = {"images": survey.images, "blank": survey.blank, "chosen": len(chosen)}
        write_json(folder / "metrics.json", metrics)
        if len(chosen) < job.count:
            display.notes([_why_fewer(survey, len(chosen), job.count)])
        outcome = f"{len(chosen):,} of {survey.images:,} images, listed in {LIST_NAME}"
        display.fields({"Chosen": outcome, "Outputs": folder})
    copies = [folder / "images" / name for name in names]
    return LabelResult(metrics=metrics, output_dir=folder, chosen=copies)
