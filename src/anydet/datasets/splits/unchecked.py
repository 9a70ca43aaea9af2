"""Keeping what a model drew, and nobody has changed or checked, from being taken for the truth."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from anydet.datasets import drafts
from anydet.datasets.drafts import Draft, DraftImage, DraftObject
from anydet.datasets.findings import Problem
from anydet.datasets.formats.parsing.image_finder import folders_of
from anydet.datasets.formats.parsing.tables import read_table
from anydet.datasets.index import Index
from anydet.datasets.names import class_name
from anydet.datasets.splits.kinship import Kinship, photo_of
from anydet.datasets.splits.loaded import Dataset
from anydet_runtime.skeleton import HIDDEN, UNLABELLED

_KEPT = 0.02  # pixels; the formats keep two decimals
_REDRAWN = 1.5  # pixels, for an outline that a tool has turned into a mask or a box
_NOT_TICKED = ("", "0", "no", "n", "false")


def _has_same_points(index: Index, item: int, written: DraftObject, scale: np.ndarray) -> bool:
    """Whether no keypoint has been moved, hidden, renamed, added or deleted."""
    points, names = index.keypoints(item), index.classes.point_names
    labelled = np.flatnonzero(points[:, 2] != UNLABELLED)
    if len(labelled) != len(written.points) or HIDDEN in points[:, 2]:
        return False
    places = list(written.points.values())
    if written.points.keys() <= set(names):  # or else a format has kept only their order
        places = [written.points.get(names[n], (np.inf, np.inf)) for n in labelled]
    own = points[labelled, :2]
    return bool((abs(own * scale - np.reshape(places, (-1, 2))) <= _slack(own) * scale).all())


def _slack(points: np.ndarray) -> float:
    """By how much saving may have moved them. Some tools keep whole pixels only."""
    return 0.999 if (abs(points - points.round()) < _KEPT).all() else _KEPT


def _compared(index: Index, row: int, written: DraftImage) -> Iterator[tuple[bool, bool]]:
    """For each object: whether it is as written, and whether no person could have drawn it so."""
    names = np.array([class_name(each.name) for each in written.objects])
    size = np.tile(index.size(row)[::-1], 2)
    scale = np.where(size, np.tile((written.width, written.height), 2) / size.clip(min=1), 1)
    corners = np.array([each.corners or (0, 0, 0, 0) for each in written.objects])
    areas = np.array([each.outline_area for each in written.objects], float)
    for item in index.objects(row).tolist():
        same = names == index.classes.names[index.labels[item]]
        if not index.has_boxes:
            yield bool(same.any()), False
            continue
        parts, (start, sides) = index.polygons(item), index.boxes[item].reshape(2, 2)
        points = np.concatenate(parts) if parts else np.stack((start, start + sides))
        whole = _slack(points) > _KEPT
        own = np.concatenate((points.min(0), points.max(0))) * scale
        slack = _slack(points) * scale.max()
        distances = abs(corners - own).max(1)
        if parts:
            length = sum(np.linalg.norm(p - np.roll(p, 1, 0), axis=1).sum() for p in parts)
            change = abs(areas - drafts.outline_area(parts) * scale[:2].prod())
            same &= (distances <= slack) & ~(change > slack * length / 2)
        else:
            same &= distances <= np.where(np.isnan(areas), slack, _REDRAWN)
        for n in np.flatnonzero(same) if index.classes.skeleton else ():
            same[n] = _has_same_points(index, item, written.objects[n], scale[:2])
        yield bool(same.any()), not whole and bool((distances[same] <= _KEPT * scale.max()).any())


def _ticked(draft: Draft) -> set[str]:
    """The images that a person has marked as checked in label_next.csv."""
    path = Path(draft.folder).with_name(drafts.LIST_NAME)
    if not path.is_file():
        return set()
    table = read_table(path)
    name, mark = table.column(["filename"]), table.column([drafts.CHECKED_COLUMN])
    rows = (row for row in table.rows if row.cell(mark).casefold() not in _NOT_TICKED)
    return {row.cell(name).lstrip("'") for row in rows}  # which keeps a name from being a formula


def _unchanged(images: Kinship, draft: Draft, lies_here: bool) -> dict[int, DraftImage]:
    """The rows whose labels are as `draft` has them, each with its entry.

    A person may well agree with a model on a class, or that an image is empty. So outside the
    draft's folder, that counts only beside an outline that is the model's to the last decimal.
    Boxes in which `label` has drawn masks were accepted then, even if their list is gone by now.
    """
    index, entries = images.index, defaultdict[int | str, list[DraftImage]](list)
    for entry in draft.images:
        entries[entry.digest].append(entry)
        entries[photo_of(entry.name.rpartition("/")[2])].append(entry)
    inside, outside, proven = {}, {}, False
    for row, (digest, name) in enumerate(zip(index.digests.tolist(), images.names, strict=True)):
        for entry in entries.get(digest) or entries.get(photo_of(name)) or []:
            items = index.objects(row)
            if len(entry.objects) != len(items) or index.model_masks[items].any():
                continue
            compared = list(_compared(index, row, entry))
            proven = proven or any(is_proof for _, is_proof in compared)
            if not all(same for same, _ in compared):
                continue
            if lies_here and (file := Path(index.file(row))).is_relative_to(draft.folder):
                if row not in inside or file == Path(draft.folder, "images", entry.name):
                    inside[row] = entry
            elif compared or digest == entry.digest:
                outside[row] = entry
    return (outside if proven else {}) | inside


def unchecked_images(dataset: Dataset, split: str) -> np.ndarray:
    """[N] bool: a model wrote the image's labels, and nobody has changed or confirmed them."""
    images = dataset.kinship(split)
    files = images.index.all_files()
    read_as = "train" if dataset.held_out and split == "val" else split
    flagged = set(dataset.findings_of(read_as).model_labelled)
    unchecked = np.array([file in flagged for file in files], bool)
    checked = np.zeros(len(files), bool)
    here = list(drafts.drafts_around(folders_of(files)))
    for number, draft in enumerate(chain(here, drafts.drafts_in_cache())):
        if not draft.only_masks and (unchanged := _unchanged(images, draft, number < len(here))):
            ticked = _ticked(draft)
            for row, entry in unchanged.items():
                checked[row] |= entry.name.lstrip("'") in ticked
                # Label Studio exports only what a person has submitted, and so confirmed.
                unchecked[row] |= draft.tool != "label_studio"
    return unchecked & ~checked


def leave_out_unchecked(dataset: Dataset, split: str) -> np.ndarray:
    """Take such images out of a split. Returns [N] bool for those that stay, for training alone."""
    index, unchecked = dataset.splits[split], unchecked_images(dataset, split)
    trains = split == "train" and dataset.settings.train_on_prelabels
    problem = Problem.TRAINED_PRELABELS if trains else Problem.UNCHECKED_PRELABELS
    dataset.findings_of(split).note_where(problem, unchecked, index.file)
    if trains or not unchecked.any():
        return unchecked
    if unchecked.all():
        dataset.unusable[split] = (
            f"All {len(index):,} {split} images have pre-labels that nobody has changed or "
            f"checked, such as {index.file(0)}.\nCorrect them, or mark the right ones in the "
            f"column {drafts.CHECKED_COLUMN} of {drafts.LIST_NAME}."
        )
        return unchecked
    dataset.splits[split] = index.select_images(np.flatnonzero(~unchecked))
    return unchecked[~unchecked]


def with_model_masks_marked(index: Index) -> Index:
    """Know a model's masks again in a tool's format, by outlines that nobody has changed."""
    if not len(index.vertices.values):
        return index
    marks, folders = index.model_masks.copy(), folders_of(index.all_files())
    for draft in chain(drafts.drafts_around(folders), drafts.drafts_in_cache()):
        entries = {entry.digest: entry for entry in draft.images if draft.only_masks}
        for row in np.flatnonzero(np.isin(index.digests, list(entries))).tolist():
            compared = _compared(index, row, entries[int(index.digests[row])])
            marks[index.objects(row)] |= np.array([is_proof for _, is_proof in compared], bool)
    return replace(index, model_masks=marks & index.has_mask)
