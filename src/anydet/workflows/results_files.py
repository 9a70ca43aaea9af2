"""Opening a results file for `evaluate`, with the labels that it is scored on."""

from pathlib import Path
from typing import NamedTuple

from anydet.config.data import data_for, settle_data
from anydet.config.schema import EvaluateJob
from anydet.datasets.class_mapping import with_ids_of
from anydet.datasets.dataset import Dataset
from anydet.datasets.findings import Problem
from anydet.datasets.formats.parsing.text_files import located_errors
from anydet.evaluation.evaluator import Evaluator
from anydet.evaluation.result_names import ClassFinder, ImageFinder
from anydet.evaluation.results_file import ResultsFile, read_entries
from anydet.tasks import Task, task_for_results
from anydet.workflows.crowding import limits_for
from anydet.workflows.earlier_runs import run_of_results
from anydet.workflows.scoring import load_split
from anydet_runtime.errors import UserError, first_few

_COCO_LIMIT = 100  # the detections of an image that count, unless its labels are more


class OpenResults(NamedTuple):
    """A results file as an evaluator's outputs."""

    task: Task
    dataset: Dataset
    evaluator: Evaluator
    notes: list[str]


def _class_finder(dataset: Dataset, split: str) -> ClassFinder:
    """A results file has the ids from before `data.class_map`."""
    index, own, earlier = dataset.splits[split], dataset.labelled_as[split], dataset.earlier
    if earlier and len(earlier.classes):
        own = own if index.has_own_ids else with_ids_of(own, earlier.classes)
        own = earlier.classes.extended(own)  # the model may know classes that the split lacks
    data = dataset.settings
    return ClassFinder(index.classes, own, data.class_map or {}, bool(data.classes))


def open_results(job: EvaluateJob, path: Path) -> OpenResults:
    """Read a detector's COCO results or a classifier's predictions.json, and the job's labels."""
    entries = read_entries(path)
    task = task_for_results(entries)
    data = settle_data(data_for(job.data, None), task)
    dataset = load_split(data, task, job.split, run_of_results(path, data), with_images=False)
    index, classes = dataset.splits[job.split], _class_finder(dataset, job.split)
    if not task.suits(index):
        raise UserError(
            f"{path} is from a {task.family}, which data.format={dataset.format} does not suit."
        )
    if dataset.earlier and dataset.earlier.classes.skeleton:  # its points are in the model's order
        index = index.with_skeleton(dataset.earlier.classes.skeleton)
    with located_errors(path):
        images = ImageFinder(index, entries, dataset.left_out.get(job.split))
    file = ResultsFile(path, job.split, index, images, classes)
    limit = job.max_detections or limits_for(dataset, _COCO_LIMIT).max_detections or _COCO_LIMIT
    evaluator = task.evaluator_of_file(file, limit, job.scorer)
    index = dataset.splits[job.split] = evaluator.index
    evaluator.kinship = dataset.kinship(job.split)
    named, notes = {index.classes.names[label] for label in evaluator.named_labels()}, []
    if classes.unknown and (absent := sorted(index.used_classes - named)):
        raise UserError(
            f"{path} has the category_name {first_few(list(classes.unknown))}, which the labels "
            f"lack, and nothing for their {first_few(absent)}.\nJoin such names with "
            "data.class_map={label:result}, or choose the classes to score with data.classes=[...]."
        )
    if unscored := first_few([name for name in classes.unknown if name not in index.classes.names]):
        notes.append(f"The labels lack some classes of the results, which have no AP: {unscored}.")
    if others := list(images.unlabelled):
        notes.append(
            f"The results for {len(others):,} files are not scored, as they are not among the "
            f"{job.split} images: {first_few(others)}."
        )
    dataset.findings_of(job.split).forget(Problem.UNKNOWN_SPLIT)  # the file's ids have shown it
    return OpenResults(task, dataset, evaluator, notes)
