"""`anydet inspect`: the audit alone, with pictures."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from anydet.base.bounds import between
from anydet.base.settings import parse_settings
from anydet.batches.loading.loaders import Loaders
from anydet.config.data import check_size_keys, settle_data
from anydet.config.keys import Job
from anydet.console.display import describe_classes
from anydet.datasets.dataset import Dataset, survey_dataset
from anydet.datasets.findings import code_pages_read
from anydet.datasets.formats.coco_writing import coco_content
from anydet.datasets.index import Index
from anydet.datasets.matching import match_to_model
from anydet.datasets.settings import AugmentSettings
from anydet.models.base import DetectorSettings
from anydet.reports import data_pictures
from anydet.results import InspectResult
from anydet.storage.outputs import check_output_dir, write_json
from anydet.tasks import MASKS, Task, task_for_labels
from anydet.weights.checkpoints import parse_model_settings, task_of
from anydet.workflows.earlier_runs import run_of_weights, write_split
from anydet.workflows.invocation import Invocation
from anydet_runtime.errors import UserError
from anydet_runtime.pictures.drawing import sheet


@dataclass(frozen=True, kw_only=True)
class InspectJob(Job):
    """The keys of `anydet inspect`."""

    data: dict[str, Any]
    model: dict[str, Any] | None = None
    samples: int = between(0, 1000, 12)  # images drawn per split
    write_coco: bool = False  # also write the cleaned labels as COCO JSON
    augment: AugmentSettings = AugmentSettings()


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
    task = task if task.suits(index) else task_for_labels(index)
    loaders = Loaders(replace(dataset.settings, batch_size=2, num_workers=0), task)
    count = -(-min(job.samples, len(index)) // 2)
    batches = loaders.training(index, job.augment, 0, range(count), count)
    pictures = [picture for batch in batches for picture in task.draw_batch(batch, index)]
    sheet(pictures, 4).save(folder / "as_the_model_sees_them.jpg", quality=90)


def _write_coco(splits: dict[str, Index], root: str | None, folder: Path) -> None:
    def file_name(file: str) -> str:
        inside = root and Path(file).is_relative_to(root)
        return (str(Path(file).relative_to(root or "")) if inside else file).replace(os.sep, "/")

    folder.mkdir()
    for split, index in splits.items():
        write_json(folder / f"instances_{split}.json", coco_content(index, file_name), indent=None)


def _describe(dataset: Dataset) -> dict[str, str]:
    classes = describe_classes(dataset.class_names) + code_pages_read(dataset.findings)
    fields = {"Format": dataset.format, "Classes": classes}
    if points := next(iter(dataset.splits.values())).classes.point_names:
        fields["Keypoints"] = describe_classes(points)
    for split, index in dataset.splits.items():
        fields[split] = f"{len(index):,} images"
        if index.has_boxes:
            fields[split] += f", {len(index.labels):,} objects"
        for name, has in index.presence.items():
            if has.any():
                fields[split] += f", {has.sum():,} with {name}"
        if dataset.held_out and split == "val":
            fields[split] += " (held out)"
    return fields


def _compare_with_training(dataset: Dataset, task: Task, chosen: bool) -> None:
    """Add what `train` would refuse. Unless a model is `chosen`, its default is Mask R-CNN."""
    train = dataset.splits["train"]
    if "val" not in dataset.splits and chosen:
        dataset.stops.append("One image cannot be split. Add images, or set data.val.annotations.")
    elif not (chosen or MASKS.is_labelled(train)) and (problem := task.default_model_problem):
        dataset.findings_of("train").note(problem, train.file(0), count=len(train))


def inspect(invocation: Invocation) -> InspectResult:
    """Audit a dataset and draw it. It fails where training would, after writing everything."""
    job, display = parse_settings(InspectJob, invocation.config), invocation.display
    model = parse_model_settings(job.model) if job.model else None
    task = task_of(model) if model else None
    data = settle_data(job.data | (model.preprocessing if model else {}), task)
    check_output_dir(job.output_dir, data.places)
    notes = check_size_keys(data, invocation.overrides)
    dataset = survey_dataset(data, task, run_of_weights(model) if model else None)
    first = next(iter(dataset.splits.values()))
    task, limits = task or task_for_labels(first), (model or DetectorSettings()).limits
    try:
        match_to_model(
            dataset, task, first.classes, limits.max_detections, model.proposals if model else None
        )
    except UserError as error:
        dataset.stops.append(str(error))
    if "train" in dataset.splits and not dataset.stops:
        _compare_with_training(dataset, task, chosen=bool(model))
    if job.write_coco and not first.has_boxes:
        raise UserError("Class folders have no boxes to write as COCO. Drop write_coco=true.")

    with invocation.output_folder() as folder:
        write_json(folder / "audit.json", audit := dataset.report())
        display.fields(_describe(dataset))
        display.notes([*invocation.notes, *dataset.notes(), *notes])
        if dataset.held_out:
            write_split(folder, dataset)
        if "train" not in dataset.splits:
            display.notes(
                ["There is no train split. To train, name one with data.train.annotations."]
            )
        if splits := {split: index for split, index in dataset.splits.items() if len(index)}:
            _draw(job, dataset, splits, task, folder)
            if job.write_coco:
                _write_coco(splits, data.root, folder / "annotations")
        display.fields({"Outputs": folder})
        if dataset.stops:
            raise UserError("\n".join(dataset.stops))
    return InspectResult(
        metrics=audit, output_dir=folder, class_names=dataset.class_names, findings=dataset.findings
    )
