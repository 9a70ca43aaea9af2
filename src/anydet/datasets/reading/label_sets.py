"""Reading a dataset's splits from its files, each split from one or more label sets."""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from anydet.datasets.audit.accounting import Accounts, Read, note_passed_over
from anydet.datasets.audit.splits import reasons_to_stop
from anydet.datasets.discovery.layout import Layout
from anydet.datasets.findings import Findings, Problem
from anydet.datasets.index import Fields, Index
from anydet.datasets.needs import LabelNeeds
from anydet.datasets.reading.joining import join_indexes
from anydet.datasets.reading.spellings import join_spellings
from anydet.datasets.reading.split_reading import read_split
from anydet.datasets.settings import SPLITS, DataSettings
from anydet.datasets.splits.loaded import Dataset
from anydet.datasets.stored_settings import unmarked
from anydet.datasets.tree import Tree
from anydet.storage.downloads import download_coco
from anydet_runtime.errors import UserError, first_few, first_line

_FIELD_SHARE = 0.25  # of the images with objects; in fewer, an optional field is a mere extra


@dataclass(frozen=True)
class _Split:
    """One split as it was read, with what should end a run that needs it."""

    index: Index
    findings: Findings
    sets: list[Read]
    stops: list[str]


def _provide_coco(settings: DataSettings, splits: tuple[str, ...]) -> None:
    if not settings.root or "://" in settings.root:
        return
    if settings.download:
        download_coco(settings.download_from, Path(settings.root), splits)
    elif settings.train.images == "train2017" and not Path(settings.root).exists():
        raise UserError(
            f"data.root: {settings.root} does not exist. Give the folder of COCO 2017, or fetch "
            "its 20 GB with data.download=true."
        )


def _read_sets(layout: Layout, split: str, with_images: bool, fields: Fields) -> _Split:
    settings, findings = layout.settings, Findings(split)
    parts, sets, stops = [], [], []
    for located in layout.locate(split):
        index, own = read_split(located, split, settings, with_images, fields)
        stops += reasons_to_stop(index, own, settings)  # per set, or a large one would hide it
        findings.add(own)
        parts.append(index)
        sets.append(Read(split, located, index.all_files() + own.dropped_files))
    places = [each.located.source.path for each in sets]
    index = join_indexes(parts, places, settings.class_map or {}, findings)
    if not stops and (not all(map(len, parts)) or (split == "train" and index.crowd.all())):
        empty = [place for place, part in zip(places, parts, strict=True) if not len(part)]
        cause = "only crowd regions" if len(index.crowd) and not empty else "no usable objects"
        notes = "".join(
            f"\n{f}" for f in findings.found.values() if f.action in ("dropped", "skipped")
        )
        named = first_few(empty or places)
        stops.append(f"{named} has {cause} to train on. Check the export.{notes}")
    return _Split(index, findings, sets, stops)


def _images_with(index: Index, field: str) -> int:
    return len(np.unique(index.image_of_object[index.presence[field]]))


@dataclass
class _SplitReader:
    """Reads all splits with the same optional `fields`. If they are None, the first one decides."""

    layout: Layout
    fields: Fields | None

    def read(self, split: str, with_images: bool) -> _Split:
        read_with = partial(_read_sets, self.layout, split, with_images)
        if self.fields is not None:
            return read_with(self.fields)
        plain, self.fields = read_with(()), ()
        needed = _FIELD_SHARE * np.count_nonzero(np.diff(plain.index.object_offsets))
        common = tuple(name for name, n in plain.findings.images_with.items() if n > needed)
        if not common:
            return plain
        whole = read_with(common)
        if not any(_images_with(whole.index, name) > needed for name in common):
            return plain  # as where most points belong to no object
        self.fields = common
        return whole


def _read_to_hold_out(dataset: Dataset, reader: _SplitReader) -> _Split:
    """Scoring a results file needs no images, but they decide which of them are held out."""
    if not dataset.earlier or dataset.earlier.record:
        with suppress(UserError):
            if not (read := reader.read("train", with_images=True)).stops:
                return read
    return reader.read("train", with_images=False)


def _trees_to_account_for(layout: Layout, sets: list[Read]) -> list[Tree]:
    """The root, and the folders outside it that `data.SPLIT.images` names."""
    trees = [layout.tree] if layout.tree else []
    given = [each.located.images for each in sets if layout.settings.paths(each.split).images]
    for tree in sorted(given, key=lambda tree: len(tree.root.parts)):
        if tree.root.is_dir() and not any(other.holds(tree.root) for other in trees):
            trees.append(tree)
    return trees


def _count_unused_files(dataset: Dataset, layout: Layout, sets: list[Read]) -> None:
    trees = _trees_to_account_for(layout, sets)
    for each in sets:  # a reader sees one split, and takes the other splits' images for unlabelled
        if not each.located.shards and any(t.holds(each.located.images.root) for t in trees):
            dataset.findings_of(each.split).forget(Problem.UNLABELLED_IMAGE)
    for tree in trees:
        Accounts(layout, tree, sets).note_unused(dataset.findings_of)


def _barren_splits(
    dataset: Dataset, layout: Layout, sets: list[Read], splits: tuple[str, ...]
) -> list[str]:
    """The reasons to stop that come from files named for one of `splits`, where none was read."""
    unread = [split for split in splits if split not in dataset.splits]
    absent, earlier = [s for s in unread if s == "test" or not layout.has(s)], dataset.earlier
    accepted_then = (
        earlier
        and not earlier.record
        and unmarked(earlier.data.root or "") == (dataset.settings.root or "")
    )
    if not (absent and layout.tree) or accepted_then:
        return []
    accounts = Accounts(layout, layout.tree, sets)
    return [reason for split in absent if (reason := accounts.reason_to_stop(split))]


def _common_folder(sets: list[Read]) -> Path | None:
    with suppress(ValueError):  # as for two drives
        return Path(os.path.commonpath([each.located.images.root for each in sets]))
    return None


def read_files(
    dataset: Dataset,
    task: LabelNeeds | None,
    needed: tuple[str, ...],
    extra: tuple[str, ...],
    with_images: bool,
) -> None:
    """Fill `dataset` with the `needed` splits, and those of `extra` that exist.

    In place of a validation split that does not exist, it gets the training split.
    """
    settings, sets = dataset.settings, list[Read]()
    _provide_coco(settings, (needed or extra) if with_images else ())
    layout = Layout(settings, task)
    reader = _SplitReader(layout, task.optional_fields if task else None)
    wanted = needed + tuple(split for split in extra if layout.has(split))
    holds_out = "val" in needed + extra and not layout.has("val") and layout.has("train")
    wanted = tuple(dict.fromkeys("train" if s == "val" and holds_out else s for s in wanted))
    dataset.findings_of("all")  # which come first
    for split in wanted:
        try:
            if holds_out and not with_images:
                read = _read_to_hold_out(dataset, reader)
            else:
                read = reader.read(split, with_images)
        except UserError as error:
            if split not in extra or not needed:
                raise
            dataset.findings_of(split).note(Problem.UNREADABLE_SPLIT, first_line(error))
            continue
        if not sets:
            dataset.format = "+".join(dict.fromkeys(s.located.reader.name for s in read.sets))
        dataset.splits[split] = read.index
        dataset.findings_of(split).add(read.findings)
        sets += read.sets
        dataset.stops += read.stops if split not in extra or not needed else []
        if dataset.stops and needed:
            raise UserError(dataset.stops[0])
    dataset.root = layout.tree.root if layout.tree else _common_folder(sets)
    dataset.stops += _barren_splits(dataset, layout, sets, needed + extra) if with_images else []
    if dataset.stops and needed:
        raise UserError(dataset.stops[0])
    if dataset.format != "folders":  # a folder is named once, on purpose
        join_spellings(dataset)
    note_passed_over(layout, sets, dataset.findings_of("all"))
    if with_images and all(split in wanted for split in SPLITS if layout.has(split)):
        _count_unused_files(dataset, layout, sets)
