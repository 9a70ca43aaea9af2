"""Giving a dataset a validation split that its model has not seen."""

import numpy as np

from anydet.datasets.class_mapping import with_classes_chosen
from anydet.datasets.findings import Problem
from anydet.datasets.index import Index
from anydet.datasets.splits.loaded import Dataset
from anydet.datasets.splits.record import EarlierRun
from anydet.datasets.splits.splitting import choose_held_out, held_out_without_record
from anydet_runtime.errors import UserError


def _trained_on(earlier: EarlierRun, index: Index) -> bool:
    """Whether this is exactly the training split of a run that stored only its fingerprint."""
    chosen = with_classes_chosen(index, earlier.data.classes) if earlier.data.classes else index
    return chosen.fingerprint() == earlier.fingerprint


def _without_record(dataset: Dataset, earlier: EarlierRun) -> np.ndarray | None:
    """The held-out images of a run that stored no split; None if it had other data."""
    index, then = dataset.splits["train"], earlier.data
    same_place = earlier.trained_at(dataset.settings)
    same_classes = set(earlier.classes.names) <= set(index.classes.names)
    if then.format == "synthetic" or not (same_place or same_classes):
        return None
    held = held_out_without_record(index, then.val_fraction, then.split_seed)
    if _trained_on(earlier, index.select_images(np.flatnonzero(~held))):
        return held
    changed = ", whose training images were not these" if earlier.fingerprint else ""
    example = f"{earlier.path}{changed}"
    dataset.findings_of("val").note(Problem.UNKNOWN_SPLIT, example, count=int(held.sum()))
    return held if same_place or not earlier.fingerprint else None


def _by_hash(dataset: Dataset, for_training: np.ndarray) -> np.ndarray:
    images, settings, earlier = dataset.kinship("train"), dataset.settings, dataset.earlier
    findings, held = dataset.findings_of("train"), np.zeros_like(for_training)
    trained = held
    if earlier and earlier.record:
        trained, held = earlier.record.sides(images)
        then = earlier.data
        if (then.val_fraction, then.split_seed) != (settings.val_fraction, settings.split_seed):
            findings.note_where(Problem.KEPT_SPLIT, trained | held, images.index.file)
    sides = trained | for_training, held & ~for_training
    return choose_held_out(images, settings.val_fraction, settings.split_seed, findings, sides)


def hold_out(dataset: Dataset, for_training: np.ndarray) -> None:
    """Move a share of the training images to a validation split, as the model's earlier run did.

    `for_training` [N] marks the images that are to stay, unless there are no others.
    """
    earlier, index, held = dataset.earlier, dataset.splits["train"], None
    if earlier and not earlier.record:
        held = _without_record(dataset, earlier)
    if held is None:
        held = _by_hash(dataset, for_training)
    dataset.splits["train"] = index.select_images(np.flatnonzero(~held))
    dataset.splits["val"] = index.select_images(np.flatnonzero(held))
    dataset.held_out = True


def check_group_by(dataset: Dataset) -> None:
    """Refuse a `data.group_by` that would do nothing, and note the images that it misses."""
    pattern, earlier = dataset.settings.group_by, dataset.earlier
    for split, index in dataset.splits.items() if pattern else ():
        images = dataset.kinship(split)
        inherited = earlier and earlier.data.group_by == pattern
        if split == "train" and len(index) and not (images.groups.any() or inherited):
            raise UserError(
                f"data.group_by={pattern} matches no training image, such as {images.paths[0]}. "
                "Correct it; a shell needs it in single quotes."
            )
        findings = dataset.findings_of(split)
        findings.note_where(Problem.UNGROUPED_IMAGE, images.groups == 0, index.file)
