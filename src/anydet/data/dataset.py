"""Loading a dataset's splits: read, audited, and on one set of classes."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from anydet.data.audit.findings import Problem
from anydet.data.audit.objects import audit_objects
from anydet.data.audit.splits import compare_classes
from anydet.data.deep_pixels import shared_range
from anydet.data.index import Index
from anydet.data.loaded import Dataset as Dataset
from anydet.data.reading.class_mapping import (
    map_for_model,
    mapped_classes,
    with_classes_chosen,
    with_classes_mapped,
    with_ids_of,
)
from anydet.data.reading.label_sets import read_files
from anydet.data.settings import SPLITS, DataSettings
from anydet.data.sources import SOURCES, IndexSource
from anydet.data.splits.record import EarlierRun
from anydet.data.splits.validation import check_group_by, hold_out, note_seen_images
from anydet.errors import UserError, first_few, suggestion
from anydet.storage.text_encodings import decoding_as
from anydet.structures import LabelMap

if TYPE_CHECKING:
    from anydet.tasks import Task


def _name_numbered_classes(splits: dict[str, Index]) -> dict[str, Index]:
    """Records may hold only class numbers, which a split with a COCO file can name."""
    names = {
        i: n
        for x in splits.values()
        for n, i in zip(x.classes.names, x.classes.ids, strict=True)
        if n != str(i)
    }
    for split, index in splits.items():
        ids = index.classes.ids
        if index.classes.names == tuple(map(str, ids)) and index.has_own_ids:
            named = tuple(names.get(i, str(i)) for i in ids)
            if len(set(named)) == len(named):
                splits[split] = replace(index, classes=LabelMap(named, ids))
    return splits


def _no_such_class(key: str, name: str, known: tuple[str, ...]) -> UserError:
    cure = suggestion(name, known) or f" It has {first_few(known, 12)}."
    return UserError(f"{key}: the data has no class named {name}.{cure}")


def _map_classes(dataset: Dataset, class_map: dict[str, str]) -> dict[str, Index]:
    """A name that nothing has is a slip, unless it may be in a split that was not read."""
    known, earlier = dataset.class_names, dataset.earlier
    models = (*earlier.classes.names, *(earlier.data.class_map or ())) if earlier else ()
    unknown = [name for name in class_map if name not in known + models]
    if unknown and ("train" in dataset.splits or earlier):
        raise _no_such_class("data.class_map", unknown[0], known)
    dataset.findings_of("all").note(Problem.UNMAPPED_CLASS, *unknown)
    return {split: with_classes_mapped(x, class_map) for split, x in dataset.splits.items()}


def _choose_classes(dataset: Dataset, wanted: tuple[str, ...]) -> dict[str, Index]:
    for name in wanted:
        if name not in (known := dataset.class_names):
            raise _no_such_class("data.classes", name, known)
    chosen = {split: with_classes_chosen(x, wanted) for split, x in dataset.splits.items()}
    for split, index in chosen.items():
        if (not len(index) and split != "test") or (split == "train" and index.crowd.all()):
            raise UserError(f"The {split} split has no objects of data.classes. Choose others.")
    return chosen


def renaming_of_model(dataset: Dataset, classes: LabelMap) -> dict[str, str]:
    """The part of `data.class_map` that renames `classes`, which are a trained model's."""
    trained_with = dataset.earlier.data.class_map if dataset.earlier else None
    return map_for_model(dataset.settings.class_map, trained_with, classes, dataset.class_names)


def _keep_class_ids(dataset: Dataset, earlier: EarlierRun) -> None:
    """Labels without ids are numbered in the order of their names, which a new class shifts."""
    known = mapped_classes(earlier.classes, renaming_of_model(dataset, earlier.classes))[0]
    train = dataset.splits.get("train")
    if train and not train.has_own_ids and not set(known.names).isdisjoint(train.classes.names):
        dataset.splits["train"] = replace(train, classes=with_ids_of(train.classes, known))


def _settle_pixel_range(dataset: Dataset) -> None:
    """Give all splits one scale for images of more than 8 bits. `auto` takes the first split's."""
    chosen: Any = dataset.settings.pixel_range
    if chosen is None and dataset.earlier:
        chosen = dataset.earlier.data.pixel_range
    if isinstance(chosen, str):  # auto
        split, index = next(iter(dataset.splits.items()))
        if chosen := shared_range(index.value_ranges):
            low, high = chosen
            dataset.findings_of(split).note_where(
                Problem.DEEP_PIXELS,
                np.isfinite(index.value_ranges[:, 0]),
                lambda row: f"{index.file(row)}; data.pixel_range=[{low:g},{high:g}]",
            )
    dataset.settings = replace(dataset.settings, pixel_range=chosen)
    dataset.splits = {s: replace(x, pixel_range=chosen) for s, x in dataset.splits.items()}


def _read_source(
    dataset: Dataset,
    source: IndexSource,
    task: "Task | None",
    needed: tuple[str, ...],
    extra: tuple[str, ...],
) -> None:
    settings, classify = dataset.settings, bool(task and not task.has_boxes)
    drawn, dataset.format = settings.format == "synthetic", settings.format
    names_labels = any(settings.paths(split).annotations for split in ("train", *needed))
    if drawn and (settings.root or names_labels):
        raise UserError("data=synthetic reads no files. Add data=custom, or data=coco.")

    def read(split: str) -> None:
        if (index := source(settings, split, classify)) is not None:
            audited = index if drawn else audit_objects(index, settings, dataset.findings_of(split))
            dataset.splits[split] = audited

    wanted = needed or extra
    for split in wanted:
        read(split)
    if "val" in wanted and "val" not in dataset.splits and "train" not in wanted:
        read("train")
    for split in needed or (() if dataset.splits else ("train",)):
        if split not in dataset.splits and not (split == "val" and "train" in dataset.splits):
            raise UserError(f"data.format={settings.format} has no {split} split.")


def load_dataset(
    settings: DataSettings,
    task: "Task | None",
    splits: tuple[str, ...],
    with_images: bool = True,
    extra: tuple[str, ...] = (),
    earlier: EarlierRun | None = None,
) -> Dataset:
    """Load `splits`, and audit those of `extra` that exist.

    Without a validation set, part of the training set is held out as one. With the `earlier` run of
    a model, images keep their sides and classes their ids.
    """
    dataset, wanted = Dataset(settings, earlier), splits + extra
    if settings.format != "auto" and (source := SOURCES.find(settings.format)):
        _read_source(dataset, source, task, splits, extra)
    else:
        with decoding_as(settings.encoding):
            read_files(dataset, task, splits, extra, with_images)
    check_group_by(dataset)
    lacks_val = "val" in wanted and "val" not in dataset.splits and "train" in dataset.splits
    if lacks_val and (splits or len(dataset.splits["train"]) > 1):
        hold_out(dataset)
    kept = {s: dataset.splits[s] for s in SPLITS if s in dataset.splits and s in wanted}
    dataset.splits = _name_numbered_classes(kept)
    dataset.labelled_as = {split: index.classes for split, index in dataset.splits.items()}
    if settings.class_map:
        dataset.splits = _map_classes(dataset, settings.class_map)
    if settings.classes:
        dataset.splits = _choose_classes(dataset, settings.classes)
    if earlier:
        _keep_class_ids(dataset, earlier)
    compare_classes(dataset.splits, dataset.findings_of)
    _settle_pixel_range(dataset)
    if dataset.format != "synthetic":
        note_seen_images(dataset)
    return dataset


def survey_dataset(
    settings: DataSettings, task: "Task | None", earlier: EarlierRun | None = None
) -> Dataset:
    """Load every split that there is, and list in `stops` what would end a run."""
    return load_dataset(settings, task, (), extra=SPLITS, earlier=earlier)
