"""Joining several label sets into one split."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from anydet.datasets.class_mapping import with_classes_mapped
from anydet.datasets.findings import Findings, Problem
from anydet.datasets.formats.parsing.records import PLACE
from anydet.datasets.index import Index
from anydet.datasets.keypoints.merging import shared_skeleton
from anydet.datasets.ragged import Ragged, offsets_of
from anydet_runtime.errors import UserError
from anydet_runtime.structures import LabelMap

Opener = Callable[[Index, int], Image.Image]

_SAME_OBJECT = 0.9  # the overlap of two label sets' boxes of one class


def _open_own_way(usual: Opener, by_file: dict[str, Opener], index: Index, row: int) -> Image.Image:
    """Open an image as the format that it came from does."""
    return by_file.get(index.file(row), usual)(index, row)


def _opener(parts: Sequence[Index]) -> Opener:
    usual = max(parts, key=len).open_image
    others = {f: x.open_image for x in parts if x.open_image != usual for f in x.all_files()}
    return partial(_open_own_way, usual, others) if others else usual


def _joined_classes(parts: Sequence[Index]) -> LabelMap:
    """A class has the id of the first set that names it, unless an earlier class has that id."""
    ids: dict[str, int | str] = {}
    for part in parts:
        pairs = zip(part.classes.names, part.classes.ids, strict=True)
        new = {name: category for name, category in pairs if name not in ids}
        taken = {str(category) for category in ids.values()}
        keeps = part.has_own_ids or not ids
        kept = {n: i for n, i in new.items() if keeps and str(i) not in taken}
        numbers = (int(i) for i in map(str, (*ids.values(), *kept.values())) if i.isdecimal())
        spare = max(numbers, default=0) + 1
        renumbered = {n: spare + k for k, n in enumerate(n for n in new if n not in kept)}
        ids |= {name: (kept | renumbered)[name] for name in new}
    return LabelMap(tuple(ids), tuple(ids.values()))


def _image_ids(parts: Sequence[Index], places: Sequence[Path]) -> Ragged:
    """An id that an earlier set has used gets its own set's name in front."""
    texts, taken = [], set[str]()
    for part, place in zip(parts, places, strict=True):
        for image_id in map(part.image_id, range(len(part))):
            while str(image_id) in taken:
                image_id = f"{place.stem}/{image_id}"
            taken.add(str(image_id))
            texts.append(json.dumps(image_id))
    return Ragged.of_texts(texts)


def _concatenated(parts: Sequence[Index]) -> Index:
    """The images of all parts, which have the same classes, one after another."""
    values: dict[str, Any] = {}
    for field in fields(Index):
        own = [getattr(part, field.name) for part in parts]
        if field.type is Ragged:
            offsets = offsets_of(np.concatenate([each.lengths for each in own]))
            values[field.name] = Ragged(np.concatenate([each.values for each in own]), offsets)
        elif field.type is np.ndarray:
            values[field.name] = np.concatenate(own)
    starts = offsets_of(np.array([len(part.object_ids.lengths) for part in parts]))
    shape_rows = [part.shape_rows + start for part, start in zip(parts, starts[:-1], strict=True)]
    counts = np.concatenate([np.diff(part.object_offsets) for part in parts])
    values |= {"shape_rows": np.concatenate(shape_rows), "object_offsets": offsets_of(counts)}
    return replace(parts[0], **values)


def _first_mentions(index: Index) -> np.ndarray:
    """[N] the first row that has each row's file. Unread images have only their names."""
    firsts: dict[str, int] = {}
    files = [f if PLACE in f else os.path.normpath(f) for f in index.all_files()]
    rows = np.array([firsts.setdefault(file, row) for row, file in enumerate(files)], np.int64)
    return np.where(index.digests != 0, rows, np.arange(len(index)))


def _repeated(index: Index, earlier: np.ndarray, items: np.ndarray) -> np.ndarray:
    """[items, earlier] bool: the two objects have one class and almost one box."""
    ours, theirs = index.boxes[items, None], index.boxes[None, earlier]
    start = np.maximum(ours[..., :2], theirs[..., :2])
    end = np.minimum(ours[..., :2] + ours[..., 2:], theirs[..., :2] + theirs[..., 2:])
    shared = (end - start).clip(min=0).prod(2)
    union = ours[..., 2:].prod(2) + theirs[..., 2:].prod(2) - shared
    same_class = index.labels[items, None] == index.labels[None, earlier]
    return same_class & (shared >= _SAME_OBJECT * union)


def _one_row_per_file(
    index: Index, places: Sequence[Path], class_map: Mapping[str, str], findings: Findings
) -> Index:
    """Give an image that several sets label all of their objects. `places` is per row."""
    firsts, keep = _first_mentions(index), np.ones(len(index.labels), bool)
    # Of two labels of one object, that with the later field wins. Any field beats a bare box.
    detail = np.sum([2**n * has for n, has in enumerate(index.presence.values())], 0)
    gathered: dict[int, np.ndarray] = {}
    repeats, mapped = firsts != np.arange(len(index)), with_classes_mapped(index, class_map)
    for row in np.flatnonzero(repeats).tolist():
        first, items = int(firsts[row]), index.objects(row)
        both = f"{places[first]} and {places[row]}"
        if index.size(row) != index.size(first) or index.upright[row] != index.upright[first]:
            raise UserError(
                f"{both} label {index.file(row)} at different sizes or rotations. Export both "
                "from the same images, or remove the image from one."
            )
        earlier = gathered.get(first, index.objects(first))
        same = _repeated(mapped, earlier, items)
        if not index.has_boxes and not same.all():
            raise UserError(f"{both} give {index.file(row)} different classes. Correct one.")
        better = same & (detail[items, None] > detail[None, earlier])
        keep[earlier[better.any(0)]] = False
        keep[items[same.any(1) & ~better.any(1)]] = False
        gathered[first] = np.concatenate((earlier[keep[earlier]], items[keep[items]]))
    findings.note_where(Problem.REPEATED_IMAGE, repeats, index.file)
    findings.note_where(Problem.REPEATED_OBJECT, ~keep, index.describe)
    owners, items = firsts[index.image_of_object][keep], np.flatnonzero(keep)
    offsets = offsets_of(np.bincount(owners, minlength=len(index)))
    index = index.with_objects(items[np.argsort(owners, kind="stable")], offsets)
    return index.select_images(np.flatnonzero(~repeats))


def join_indexes(
    parts: Sequence[Index], places: Sequence[Path], class_map: Mapping[str, str], findings: Findings
) -> Index:
    """One index of label sets that were read from `places`. Classes are matched by name.

    `class_map` is not applied. It only tells which objects will turn out to be the same.
    """
    if len(parts) == 1:
        return parts[0]
    for part, place in zip(parts, places, strict=True):
        if part.has_boxes != parts[0].has_boxes:
            raise UserError(
                f"{places[0]} and {place} cannot be joined: one has boxes, and the other a class "
                f"for each image. Take one out of data.{findings.split}.annotations."
            )
    sets = [(place, part.classes) for part, place in zip(parts, places, strict=True)]
    classes = replace(_joined_classes(parts), skeleton=shared_skeleton(sets))
    index = replace(
        _concatenated([part.relabelled(classes) for part in parts]),
        image_ids=_image_ids(parts, places),
        open_image=_opener(parts),
    )
    place_of_row = [p for part, p in zip(parts, places, strict=True) for _ in range(len(part))]
    index = _one_row_per_file(index, place_of_row, class_map, findings)
    if index.has_boxes:  # one set's empty image may have objects in another
        findings.forget(Problem.EMPTY_IMAGE)
        findings.note_where(Problem.EMPTY_IMAGE, np.diff(index.object_offsets) == 0, index.file)
    return index
