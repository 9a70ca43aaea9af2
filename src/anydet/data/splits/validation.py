"""Giving a dataset a validation split that its model has not seen, or saying that it has."""

import numpy as np

from anydet.data.audit.findings import Problem
from anydet.data.audit.leaks import note_leaks
from anydet.data.index import Index
from anydet.data.loaded import Dataset
from anydet.data.reading.class_mapping import with_classes_chosen
from anydet.data.splits.record import EarlierRun, identities
from anydet.data.splits.splitting import choose_held_out, first_release_held_out
from anydet.errors import UserError


def _trained_on(earlier: EarlierRun, index: Index) -> bool:
    """Whether this is exactly the training split of a run that stored only its fingerprint."""
    chosen = with_classes_chosen(index, earlier.data.classes) if earlier.data.classes else index
    return chosen.fingerprint() == earlier.fingerprint


def _as_in_first_release(dataset: Dataset, earlier: EarlierRun) -> np.ndarray | None:
    """The held-out images of a run that stored no split; None if it had other data."""
    index, then = dataset.splits["train"], earlier.data
    same_place = (then.root, then.train) == (dataset.settings.root, dataset.settings.train)
    same_classes = set(earlier.classes.names) <= set(index.classes.names)
    if then.format == "synthetic" or not (same_place or same_classes):
        return None
    held = first_release_held_out(index, then.val_fraction, then.split_seed)
    if _trained_on(earlier, index.select_images(np.flatnonzero(~held))):
        return held
    changed = ", whose training images were not these" if earlier.fingerprint else ""
    example = f"{earlier.path}{changed}"
    dataset.findings_of("val").note(Problem.UNKNOWN_SPLIT, example, count=int(held.sum()))
    return held if same_place or not earlier.fingerprint else None


def _by_hash(dataset: Dataset) -> np.ndarray:
    images, settings, earlier = dataset.kinship("train"), dataset.settings, dataset.earlier
    findings, sides = dataset.findings_of("train"), None
    if earlier and earlier.record:
        sides = earlier.record.sides(identities(images))
        then = earlier.data
        if (then.val_fraction, then.split_seed) != (settings.val_fraction, settings.split_seed):
            findings.note_where(Problem.KEPT_SPLIT, sides[0] | sides[1], images.index.file)
    return choose_held_out(images, settings.val_fraction, settings.split_seed, findings, sides)


def hold_out(dataset: Dataset) -> None:
    """Move a share of the training images to a validation split, as the model's earlier run did."""
    earlier, index, held = dataset.earlier, dataset.splits["train"], None
    if earlier and not earlier.record:
        held = _as_in_first_release(dataset, earlier)
    if held is None:
        held = _by_hash(dataset)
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


def note_seen_images(dataset: Dataset) -> None:
    """Note the scored images that training has, or had in the earlier run, or has relatives of."""
    earlier, scored = dataset.earlier, [split for split in dataset.splits if split != "train"]
    train = dataset.kinship("train") if "train" in dataset.splits else None
    untied = dataset.findings_of("train").among((Problem.ALL_ALIKE,))
    kept_together = dataset.held_out and not (earlier or untied)  # so there is no leak to find
    for split in scored:
        images, findings = dataset.kinship(split), dataset.findings_of(split)
        if train and not (split == "val" and kept_together):
            note_leaks(images, train, findings)
        if earlier and earlier.record:
            seen = earlier.record.sides(identities(images))[0]
            findings.note_where(Problem.TRAINED_ON, seen, images.index.file)
        elif earlier and earlier.fingerprint == images.index.fingerprint():
            findings.note_where(Problem.TRAINED_ON, images.contents != 0, images.index.file)
