"""`anydet inspect`: the audit alone, with pictures."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from anydet.bounds import at_least
from anydet.commands.console import describe_classes, make_console, print_fields, print_notes
from anydet.commands.data_settings import settle_data
from anydet.commands.outputs import check_output_dir, create_output_dir, write_json
from anydet.data.coco_writing import coco_content
from anydet.data.dataset import Dataset, survey_dataset
from anydet.data.index import Index
from anydet.data.loaders import Loaders
from anydet.data.matching import match_to_model
from anydet.data.settings import AugmentSettings
from anydet.errors import UserError
from anydet.evaluation import data_pictures
from anydet.evaluation.drawing import sheet
from anydet.models.base import DetectorSettings, Task
from anydet.models.build import describe_architecture
from anydet.settings import parse_settings
from anydet.training.checkpoints import parse_model_settings


@dataclass(frozen=True, kw_only=True)
class InspectJob:
    data: dict[str, Any]
    augment: AugmentSettings
    output_dir: str | None
    write_coco: bool
    model: dict[str, Any] | None = None
    samples: int = at_least(0, 12)


def _task_that_suits(index: Index) -> Task:
    return "classes" if not index.has_boxes else "masks" if index.has_mask.any() else "boxes"


def _draw(
    job: InspectJob, dataset: Dataset, splits: dict[str, Index], task: Task, folder: Path
) -> None:
    data_pictures.write_class_counts(folder, splits)
    data_pictures.write_sizes(folder / "sizes.png", splits, dataset.settings.preprocessing)
    if not job.samples:
        return
    for split, index in splits.items():
        rows = np.unique(np.linspace(0, len(index) - 1, job.samples).astype(int)).tolist()
        pictures = [data_pictures.truth_picture(index, row) for row in rows]
        sheet(pictures, 4).save(folder / f"samples_{split}.jpg", quality=90)
    index = next(iter(splits.values()))
    loaders = Loaders(replace(dataset.settings, batch_size=2, num_workers=0), task == "masks")
    count = -(-min(job.samples, len(index)) // 2)
    batches = loaders.training(index, job.augment, 0, range(count), count)
    pictures = data_pictures.batch_pictures(batches, index.classes.names)
    sheet(pictures, 4).save(folder / "as_the_model_sees_them.jpg", quality=90)


def _write_coco(splits: dict[str, Index], root: str | None, folder: Path) -> None:
    def file_name(file: str) -> str:
        inside = root and Path(file).is_relative_to(root)
        return (str(Path(file).relative_to(root or "")) if inside else file).replace(os.sep, "/")

    folder.mkdir()
    for split, index in splits.items():
        write_json(folder / f"instances_{split}.json", coco_content(index, file_name), indent=None)


def run(config: dict[str, Any]) -> None:
    job, console = parse_settings(InspectJob, config), make_console()
    model = parse_model_settings(job.model) if job.model else None
    task = describe_architecture(model.architecture)[1] if model else None
    data = settle_data(job.data, task)
    check_output_dir(job.output_dir, data.places)
    dataset = survey_dataset(data, task)
    first = next(iter(dataset.splits.values()))
    task = task or _task_that_suits(first)
    try:
        match_to_model(dataset, task, first.classes, (model or DetectorSettings()).detection_limit)
    except UserError as error:
        dataset.stops.append(str(error))
    if job.write_coco and not first.has_boxes:
        raise UserError("Class folders have no boxes to write as COCO. Drop write_coco=true.")

    folder = create_output_dir(config, "inspect")
    write_json(folder / "audit.json", dataset.report())
    fields = {"Format": dataset.format, "Classes": describe_classes(dataset.class_names)}
    for split, index in dataset.splits.items():
        masks = f", {index.has_mask.sum():,} with masks" * bool(index.has_mask.any())
        objects = f", {len(index.labels):,} objects{masks}" * index.has_boxes
        held_out = " (held out)" * (dataset.held_out and split == "val")
        fields[split] = f"{len(index):,} images{objects}{held_out}"
    print_fields(console, fields)
    print_notes(console, dataset.findings)
    if "train" not in dataset.splits:
        print_notes(
            console, ["There is no train split. To train, name one with data.train.annotations."]
        )
    if splits := {split: index for split, index in dataset.splits.items() if len(index)}:
        _draw(job, dataset, splits, task, folder)
        if job.write_coco:
            _write_coco(splits, data.root, folder / "annotations")
    print_fields(console, {"Outputs": folder})
    if dataset.stops:
        raise UserError("\n".join(dataset.stops))
