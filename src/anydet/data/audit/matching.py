"""Putting a dataset on a model's classes, and checking that the two suit each other."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from anydet.data.audit.findings import Problem
from anydet.data.dataset import Dataset
from anydet.data.index import Index
from anydet.data.reading.class_mapping import with_ids_of
from anydet.data.settings import Preprocessing
from anydet.data.transforms.canvases import resized
from anydet.errors import UserError, first_few
from anydet.structures import LabelMap

if TYPE_CHECKING:
    from anydet.tasks import Task

_TINY_SIDE = 8


def sides_at_model_size(index: Index, rules: Preprocessing) -> np.ndarray:
    """[O] the square root of each box's area, in the pixels that the model sees."""
    sizes, rows = np.unique(index.sizes.clip(min=1), axis=0, return_inverse=True)
    factors = np.array([resized((h, w), rules)[0] / h for h, w in sizes.tolist()])
    return np.sqrt(index.boxes[:, 2:].prod(1)) * factors[rows.ravel()][index.image_of_object]


def _on_classes(index: Index, classes: LabelMap) -> Index:
    if not index.has_own_ids:  # numbered per split, which would shift where one lacks a class
        index = replace(index, classes=with_ids_of(index.classes, classes))
    return index.relabelled(classes.extended(index.classes))


def _check_trainable(dataset: Dataset, task: "Task") -> None:
    """Refuse a training split that a model of this task could learn nothing from."""
    train = dataset.splits["train"]
    if train.has_boxes != task.has_boxes:
        return  # `match_to_model` says which model would suit
    if not task.has_boxes and len(train.classes) < 2:
        raise UserError(
            f"A classifier needs two classes, and there is only {train.classes.names[0]}."
        )
    if task.has_masks and not train.has_mask[~train.crowd].any():
        raise UserError(
            "This model needs masks, and the training labels hold only boxes. Use "
            "model=retinanet or model=retinanet_small, or export the labels with polygons."
        )


def match_to_model(
    dataset: Dataset, task: "Task", classes: LabelMap, max_detections: int | None
) -> None:
    """Put every split on the model's labels, followed by any classes that only the split has."""
    if "train" in dataset.splits:
        _check_trainable(dataset, task)
    for split, index in dataset.splits.items():
        findings, is_extra = dataset.findings_of(split), split == "test" and len(dataset.splits) > 1
        if index.has_boxes != task.has_boxes:
            cure = "a detector" if index.has_boxes else "model=classifier"
            raise UserError(f"data.format={dataset.format} does not suit this model. Use {cure}.")
        if not set(index.classes.names) & set(classes.names) and len(index.labels) and not is_extra:
            raise UserError(
                f"The {split} classes ({first_few(index.classes.names)}) have no name in common "
                f"with the model's ({first_few(classes.names)}). Check the data, or rename its "
                "classes with data.class_map={old:new}."
            )
        index = dataset.splits[split] = _on_classes(index, classes)
        if "train" not in dataset.splits:  # or else the splits have been compared already
            untrained = np.unique(index.labels[index.labels >= len(classes)])
            findings.note(Problem.UNTRAINED_CLASS, *(index.classes.names[n] for n in untrained))
        if task.has_masks:
            findings.note_where(Problem.NO_MASK, ~index.has_mask & ~index.crowd, index.describe)
        if index.has_boxes:
            tiny = sides_at_model_size(index, dataset.settings.preprocessing) < _TINY_SIDE
            findings.note_where(Problem.TINY_OBJECT, tiny, index.describe)
        if max_detections:
            crowded = np.diff(index.object_offsets) > max_detections
            findings.note_where(Problem.PAST_DETECTION_LIMIT, crowded, index.file)
