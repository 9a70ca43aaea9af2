"""Opening a results file for `evaluate`, with the labels that it is scored on."""

from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from anydet.config.data import data_for, settle_data
from anydet.config.schema import EvaluateJob
from anydet.datasets.audit.findings import Problem
from anydet.datasets.dataset import Dataset
from anydet.datasets.formats.parsing.text_files import located_errors
from anydet.datasets.reading.class_mapping import with_ids_of
from anydet.datasets.splits.record import EarlierRun
from anydet.evaluation.classification import ClassificationEvaluator
from anydet.evaluation.coco_results import Result, read_entries, read_results
from anydet.evaluation.detection import DetectionEvaluator
from anydet.evaluation.evaluator import Evaluator
from anydet.evaluation.result_names import ClassFinder, ImageFinder
from anydet.structures import LabelMap
from anydet.tasks import BOXES, CLASSES, Task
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


def _answers(path: Path, images: ImageFinder, classes: ClassFinder) -> dict[int, Counter[str]]:
    """A classifier's probabilities for each row, by class. Merged classes have their sum."""
    answers: dict[int, Counter[str]] = {}
    with located_errors(path) as place:
        for number, entry in enumerate(images.entries, 1):
            place.now = f"answer {number}"
            if (row := images.row(entry)) is not None:
                answers[row] = Counter()
                for each in entry["top"]:
                    answers[row].update({classes.of_name(each["name"]): float(each["score"])})
    return answers


def _of_classifier(
    path: Path, answers: dict[int, Counter[str]], dataset: Dataset, split: str
) -> Evaluator:
    index = dataset.splits[split]
    if lacking := [index.file(row) for row in range(len(index)) if not answers.get(row)]:
        raise UserError(
            f"{path} has no answer for {len(lacking):,} of the {len(index):,} {split} images, such "
            f"as {first_few(lacking)}. Predict on all of them."
        )
    names = tuple(dict.fromkeys(name for answer in answers.values() for name in answer))
    known = with_ids_of(LabelMap(names, ()), index.classes)
    index = dataset.splits[split] = index.relabelled(index.classes.extended(known))
    evaluator, labels = ClassificationEvaluator(index), index.classes.names
    label_of = {name: label for label, name in enumerate(labels)}
    for row, answer in sorted(answers.items()):
        best = answer.most_common(evaluator.limit)
        best += [(best[-1][0], 0)] * (evaluator.limit - len(best))
        evaluator.outputs[row] = [label_of[name] for name, _ in best], [p for _, p in best]
    return evaluator


def _of_detector(job: EvaluateJob, results: list[Result], dataset: Dataset) -> DetectionEvaluator:
    index, masks = dataset.splits[job.split], any("segmentation" in each for each in results)
    limit = job.max_detections or limits_for(dataset, _COCO_LIMIT).max_detections or _COCO_LIMIT
    evaluator = DetectionEvaluator(index, masks, limit, job.scorer, has_images=False)
    evaluator.add_results(results)
    return evaluator


def _joined(
    job: EvaluateJob, path: Path, entries: list[Result], task: Task, dataset: Dataset
) -> OpenResults:
    index, classes = dataset.splits[job.split], _class_finder(dataset, job.split)
    if index.has_boxes != task.has_boxes:
        kind = "a detector" if task.has_boxes else "a classifier"
        raise UserError(f"{path} is from {kind}, which data.format={dataset.format} does not suit.")
    with located_errors(path):
        images = ImageFinder(index, entries, dataset.left_out.get(job.split))
    if task.has_boxes:
        results = read_results(path, index, images, classes)
        evaluator: Evaluator = _of_detector(job, results, dataset)
        named = {index.classes.names[each["category_id"] - 1] for each in results}
    else:
        answers = _answers(path, images, classes)
        evaluator = _of_classifier(path, answers, dataset, job.split)
        named = {name for answer in answers.values() for name in answer}
    unknown, notes = first_few(list(classes.unknown)), []
    if unknown and (absent := sorted(index.used_classes - named)):
        raise UserError(
            f"{path} has the category_name {unknown}, which the labels lack, and nothing for their "
            f"{first_few(absent)}.\nJoin such names with data.class_map={{label:result}}, or "
            "choose the classes to score with data.classes=[...]."
        )
    if unknown and task.has_boxes:
        notes.append(f"The labels lack some classes of the results, which have no AP: {unknown}.")
    if others := list(images.unlabelled):
        notes.append(
            f"The results for {len(others):,} files are not scored, as they are not among the "
            f"{job.split} images: {first_few(others)}."
        )
    dataset.findings_of(job.split).forget(Problem.UNKNOWN_SPLIT)  # the file's ids have shown it
    return OpenResults(task, dataset, evaluator, notes)


def open_results(job: EvaluateJob, path: Path) -> OpenResults:
    """Read a detector's COCO results or a classifier's predictions.json, and the job's labels."""
    entries = read_entries(path)
    task = CLASSES if entries and "top" in entries[0] else BOXES
    data = settle_data(data_for(job.data, None), task)
    load = partial(load_split, data, task, job.split, with_images=False)
    join = partial(_joined, job, path, entries, task)
    dataset = load(earlier=run_of_results(path, data))
    try:
        return join(dataset)
    except UserError:
        if not dataset.held_out or dataset.earlier:
            raise
        with suppress(UserError):  # they may be for the images that the first release held out
            return join(load(earlier=EarlierRun(path, data, LabelMap((), ()), None)))
        raise
