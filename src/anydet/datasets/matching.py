"""Putting a dataset on a model's classes, and checking that the two suit each other."""

import math
from dataclasses import replace

import numpy as np

from anydet.datasets.class_mapping import with_ids_of
from anydet.datasets.dataset import Dataset
from anydet.datasets.findings import Problem
from anydet.datasets.index import Index
from anydet.datasets.needs import LabelNeeds
from anydet_runtime.errors import UserError, first_few
from anydet_runtime.preprocessing import Preprocessing, resized
from anydet_runtime.structures import LabelMap

_TINY_SIDE = 8
_LARGEST_ADVISED = 4096  # as data.min_size
_PROPOSALS_PER_OBJECT = 2  # with fewer, the overlapping ones crowd other objects out


def sides_at_model_size(index: Index, rules: Preprocessing) -> np.ndarray:
    """[O] the square root of each box's area, in the pixels that the model sees."""
    if rules.tile:
        return np.sqrt(index.boxes[:, 2:].prod(1)) * rules.tile_scale
    sizes, rows = np.unique(index.sizes.clip(min=1), axis=0, return_inverse=True)
    factors = np.array([resized((h, w), rules)[0] / h for h, w in sizes.tolist()])
    return np.sqrt(index.boxes[:, 2:].prod(1)) * factors[rows.ravel()][index.image_of_object]


def _on_classes(index: Index, classes: LabelMap) -> Index:
    if not index.has_own_ids:  # numbered per split, which would shift where one lacks a class
        index = replace(index, classes=with_ids_of(index.classes, classes))
    return index.relabelled(classes.extended(index.classes))


def match_to_model(
    dataset: Dataset,
    task: LabelNeeds,
    classes: LabelMap,
    max_detections: int | None,
    proposals: int | None = None,
    trains: bool = True,
) -> None:
    """Put every split on the model's labels, followed by any classes that only the split has."""
    trains = trains and "train" in dataset.splits
    if trains and task.suits(dataset.splits["train"]):
        task.check_trainable(dataset.splits["train"])
    for split, index in dataset.splits.items():
        findings, is_extra = dataset.findings_of(split), split == "test" and len(dataset.splits) > 1
        if not task.suits(index):
            cure = "a detector" if index.has_boxes else "model=classifier or experiment=auto"
            raise UserError(f"data.format={dataset.format} does not suit this model. Use {cure}.")
        if not set(index.classes.names) & set(classes.names) and len(index.labels) and not is_extra:
            raise UserError(
                f"The {split} classes ({first_few(index.classes.names)}) have no name in common "
                f"with the model's ({first_few(classes.names)}). Check the data, or rename its "
                "classes with data.class_map={old:new}."
            )
        if not is_extra:
            task.check_scorable(index, split, classes)
        index = dataset.splits[split] = _on_classes(index, classes)
        if not trains:  # or else the splits have been compared already
            untrained = np.unique(index.labels[index.labels >= len(classes)])
            findings.note(Problem.UNTRAINED_CLASS, *(index.classes.names[n] for n in untrained))
        task.note_gaps(index, findings)
    if all(index.has_boxes for index in dataset.splits.values()):
        _note_tiny_objects(dataset)
        note_crowded_images(dataset, max_detections, proposals)


def _note_tiny_objects(dataset: Dataset) -> None:
    data, tiny = dataset.settings, []
    for split, index in dataset.splits.items():
        sides = sides_at_model_size(index, data.preprocessing)
        dataset.findings_of(split).note_where(
            Problem.TINY_OBJECT, sides < _TINY_SIDE, index.describe
        )
        tiny += sides[sides < _TINY_SIDE].tolist()
    if not tiny:
        return
    factor = _TINY_SIDE / max(float(np.percentile(tiny, 10)), 1e-3)
    if data.tile:
        needed = math.ceil(10 * factor * data.tile_scale) / 10
        advice = f"data.tile_scale is {data.tile_scale:g}, and most need data.tile_scale={needed:g}"
    else:
        needed = 32 * math.ceil(factor * data.min_size / 32)
        size = f"data.min_size={needed}, or " if needed <= _LARGEST_ADVISED else ""
        advice = f"data.min_size is {data.min_size}, and most need {size}tiles, as data.tile=512"
    for split in dataset.splits:
        dataset.findings_of(split).advise(Problem.TINY_OBJECT, advice)


def note_crowded_images(dataset: Dataset, limit: int | None, proposals: int | None) -> None:
    """Note the images that exceed these limits, in place of any that exceeded earlier ones."""
    counts = {split: np.diff(index.object_offsets) for split, index in dataset.splits.items()}
    most = max(int(each.max(initial=0)) for each in counts.values())
    key = "model.max_detections" if "train" in dataset.splits else "max_detections"
    for split, index in dataset.splits.items():
        findings = dataset.findings_of(split)
        findings.forget(Problem.PAST_DETECTION_LIMIT)
        findings.forget(Problem.PAST_PROPOSAL_LIMIT)
        if limit:
            findings.note_where(Problem.PAST_DETECTION_LIMIT, counts[split] > limit, index.file)
            advice = f"the limit is {limit}, and the most crowded image needs {key}={most}"
            findings.advise(Problem.PAST_DETECTION_LIMIT, advice)
        if proposals and not dataset.settings.tile:
            crowded = _PROPOSALS_PER_OBJECT * counts[split] > proposals
            findings.note_where(Problem.PAST_PROPOSAL_LIMIT, crowded, index.file)
            needed = f"model.rpn.test_proposals={_PROPOSALS_PER_OBJECT * most}"
            advice = f"the limit is {proposals}, and the most crowded image needs {needed}"
            findings.advise(Problem.PAST_PROPOSAL_LIMIT, advice)
