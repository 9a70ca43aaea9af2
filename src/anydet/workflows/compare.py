"""`anydet compare`: is the second model better than the first?"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from rich.table import Table

from anydet.base.settings import parse_settings
from anydet.console.display import Display
from anydet.datasets.dataset import Dataset
from anydet.datasets.splits.record import SplitRecord
from anydet.evaluation.comparison import FEWEST_IMAGES, Difference, paired_difference
from anydet.evaluation.evaluator import Evaluator
from anydet.reports.files import write_csv
from anydet.results import CompareResult
from anydet.storage.outputs import check_output_dir, write_json
from anydet.tasks import BOXES, Task
from anydet.workflows.invocation import Invocation
from anydet.workflows.scoring import load_split, run_engine
from anydet.workflows.stored_models import SplitJob, StoredModel, engine_for, open_model
from anydet_runtime.errors import UserError, first_few, first_line

_DRAWN_IMAGES, _SHOWN_CLASSES = 8, 20
_VERDICTS = {
    "better": "The second model is better.",
    "worse": "The second model is worse.",
    "undecided": "These images cannot tell the two models apart.",
}


@dataclass(frozen=True, kw_only=True)
class CompareJob(SplitJob):
    """The keys of `anydet compare`."""

    runs: tuple[str, ...] = ()  # two output folders, checkpoints or exports: [first,second]
    split: Literal["val", "test"] = "val"  # or test; of the second's data, unless data.* is given

    def check(self) -> None:
        if len(self.runs) != 2:
            raise UserError("compare needs runs=[FIRST,SECOND]: two runs, checkpoints or exports.")


def _record_of(model: StoredModel) -> SplitRecord:
    """What a model has trained on. An older file has no record, so its data is read."""
    if model.earlier.record:
        return model.earlier.record
    then = model.earlier.data
    if then.format == "synthetic":
        return SplitRecord.empty()
    try:
        train = load_split(then, model.task, "train", model.earlier)
    except UserError as error:
        raise UserError(
            f"{model.path} stores no split, and its training data cannot be read to tell which "
            f"images it has seen: {first_line(error)}. Restore that data, or use evaluate."
        ) from error
    return SplitRecord.of_training(train.kinship("train"))


def _unseen(
    dataset: Dataset, split: str, models: list[StoredModel]
) -> tuple[np.ndarray, list[str]]:
    """The rows of the images that neither model has trained on, and a note on the others."""
    index, seen = dataset.splits[split], np.zeros(len(dataset.splits[split]), bool)
    for model in models if dataset.format != "synthetic" else ():
        seen |= _record_of(model).has_seen(dataset.kinship(split))
    examples = first_few([index.file(row) for row in np.flatnonzero(seen)[:4]])
    if seen.all():
        raise UserError(
            f"One of the models has trained on each of the {len(index):,} {split} images, such as "
            f"{examples}.\nGive images that both have not seen, with data.root or split=test."
        )
    note = (
        f"{seen.sum():,} images are refused, as one of the models has trained on them: {examples}."
    )
    return np.flatnonzero(~seen), [note] if seen.any() else []


def _scored(
    model: StoredModel,
    task: Task,
    dataset: Dataset,
    job: CompareJob,
    rows: np.ndarray,
    display: Display,
) -> Evaluator:
    """Each side has its own preprocessing and its own labels for the classes."""
    shared, split = dataset.settings, job.split
    data = replace(model.data, class_map=shared.class_map, group_by=shared.group_by)
    own_range = data.pixel_range if isinstance(data.pixel_range, tuple) else None
    index = dataset.splits[split].select_images(rows)
    index = replace(index, pixel_range=own_range, bands=data.bands)
    own = Dataset(data, model.earlier, dataset.format, dataset.root, {split: index})
    engine, notes = engine_for(model, own, job)
    display.notes(notes)
    return run_engine(engine, own, split, display, task).evaluator


def _write_changes(folder: Path, task: Task, first: Evaluator, second: Evaluator) -> None:
    """List the images by how much their number of mistakes has changed, and draw the first."""
    before, after = first.mistakes_by_image(), second.mistakes_by_image()
    change = after - before
    rows = np.argsort(-np.abs(change), kind="stable")[: np.count_nonzero(change)].tolist()
    table = ([first.index.file(row), before[row], after[row], change[row]] for row in rows)
    header = "file_name", "mistakes of the first", "mistakes of the second", "change"
    write_csv(folder / "changed_images.csv", header, table)
    if rows:
        picture = task.draw_changes(first, second, rows[:_DRAWN_IMAGES])
        picture.save(folder / "changed_images.jpg", quality=88)


def _show(
    display: Display, metric: str, overall: Difference, classes: dict[str, Difference]
) -> None:
    table = Table(
        metric, "first", "second", "difference", "95% interval", "", box=None, pad_edge=False
    )
    largest = sorted(classes.items(), key=lambda pair: -abs(pair[1].difference))[:_SHOWN_CLASSES]
    for name, each in [("all classes", overall), *(largest if len(classes) > 1 else ())]:
        outcome = "", f"too few images: {each.unrelated_images} of {FEWEST_IMAGES}"
        if each.low is not None:
            outcome = f"{each.low:+.3f} to {each.high:+.3f}", each.verdict
        table.add_row(name, *(f"{x:.3f}" for x in each[:2]), f"{each.difference:+.3f}", *outcome)
    display.say()
    display.say(table)
    if overall.low is None:
        display.say(
            f"\nNo verdict: it needs at least {FEWEST_IMAGES} labelled images that are not copies "
            f"of each other, and has {overall.unrelated_images}. Give more with data.root.\n"
        )
        return
    display.say(f"\n{_VERDICTS[overall.verdict]}")
    display.say("The interval is over images. Another seed can change a model by as much again.\n")


def compare(invocation: Invocation) -> CompareResult:
    """Score two models on the images that neither has trained on, and weigh the difference."""
    job, display = parse_settings(CompareJob, invocation.config), invocation.display
    first, second = models = [open_model(place, job) for place in job.runs]
    task = second.task
    if first.task.family != task.family:
        raise UserError(f"{first.name} and {second.name} are a detector and a classifier.")
    check_output_dir(job.output_dir, second.data.places)
    dataset = load_split(replace(second.data, score_seen=False), task, job.split, second.earlier)
    task = task if first.task is task else BOXES  # which is what any two detectors share
    rows, notes = _unseen(dataset, job.split, models)
    offered = len(dataset.splits[job.split]) + len(dataset.left_out.get(job.split, ()))

    with invocation.output_folder() as folder:
        place = dataset.settings.root or dataset.format
        images = f"{len(rows):,} {job.split}, of {place}"
        display.fields({"First": first.name, "Second": second.name, "Images": images})
        display.notes([*invocation.notes, *dataset.notes(), *notes])
        before, after = (_scored(model, task, dataset, job, rows, display) for model in models)
        metric = after.monitored
        overall, classes = paired_difference(before, after, metric)
        if overall is None:
            raise UserError(f"The {job.split} images have no objects, so there is no score.")
        content = {
            "runs": [model.name for model in models],
            "metric": metric,
            "images": len(rows),
            "refused_images": offered - len(rows),
            **overall.as_dict(),
            "classes": {name: each.as_dict() for name, each in classes.items()},
        }
        write_json(folder / "comparison.json", content)
        _show(display, metric, overall, classes)
        display.notes(x for x in after.remarks() if x in before.remarks())
        _write_changes(folder, task, before, after)
        display.fields({"Outputs": folder})
    return CompareResult(
        metrics=content,
        output_dir=folder,
        verdict=overall.verdict,
        metric=metric,
        difference=overall.difference,
        interval=overall.interval,
    )
