"""Loading a dataset's splits: read, audited, and on one set of classes."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from anydet.base.nested import flatten
from anydet.datasets.audit.objects import audit_objects
from anydet.datasets.audit.splits import compare_classes
from anydet.datasets.class_mapping import (
    map_for_model,
    mapped_classes,
    with_classes_chosen,
    with_classes_mapped,
    with_ids_of,
)
from anydet.datasets.findings import Problem
from anydet.datasets.index import OPTIONAL_FIELDS, Index
from anydet.datasets.keypoints.merging import shared_skeleton
from anydet.datasets.needs import LabelNeeds
from anydet.datasets.reading.label_sets import read_files
from anydet.datasets.settings import SPLITS, DataSettings
from anydet.datasets.sources import SOURCES, IndexSource
from anydet.datasets.splits.loaded import Dataset as Dataset
from anydet.datasets.splits.record import EarlierRun, SplitRecord
from anydet.datasets.splits.unchecked import leave_out_unchecked, with_model_masks_marked
from anydet.datasets.splits.unseen import leave_out_seen
from anydet.datasets.splits.validation import check_group_by, hold_out
from anydet.datasets.stored_settings import check_given
from anydet.storage.text_encodings import decoding_as
from anydet_runtime.errors import UserError, first_few, suggestion
from anydet_runtime.inputs.deep_pixels import shared_range
from anydet_runtime.structures import LabelMap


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
                renaming = dict(zip(index.classes.names, named, strict=True))
                splits[split] = with_classes_mapped(index, renaming)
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


def _on_one_skeleton(splits: dict[str, Index]) -> dict[str, Index]:
    """Match the splits' points by name. A test split beside others has no say."""
    deciding = [split for split in splits if split != "test"] or list(splits)
    skeleton = shared_skeleton([(f"the {s} split", splits[s].classes) for s in deciding])
    return {split: index.with_skeleton(skeleton) for split, index in splits.items()}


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


def _read_source(
    dataset: Dataset,
    source: IndexSource,
    task: LabelNeeds | None,
    needed: tuple[str, ...],
    extra: tuple[str, ...],
) -> None:
    settings, classify = dataset.settings, bool(task and task.reads_image_classes)
    drawn, dataset.format = settings.format == "synthetic", settings.format
    without_task = () if drawn else OPTIONAL_FIELDS  # drawn shapes get them only on request
    fields = task.optional_fields if task else without_task
    names_labels = any(settings.paths(split).annotations for split in ("train", *needed))
    if drawn and (settings.root or names_labels):
        raise UserError("data=synthetic reads no files. Add data=custom, or data=coco.")

    for key, value in flatten({"root": settings.root, "options": settings.options}, "data."):
        check_given(key, value)

    def read(split: str) -> None:
        if (index := source(settings, split, classify, fields)) is not None:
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


def _choose_images(dataset: Dataset, wants_val: bool, needed: tuple[str, ...]) -> None:
    """Leave out unchecked pre-labels, and hold out a validation split if there is none."""
    drawn = dataset.format == "synthetic"
    unchecked = {
        split: np.zeros(len(index), bool) if drawn else leave_out_unchecked(dataset, split)
        for split, index in dataset.splits.items()
    }
    if needed and "train" in dataset.unusable and ("train" in needed or "val" not in unchecked):
        raise UserError(dataset.unusable["train"])
    lacks_val = wants_val and "val" not in dataset.splits and "train" in dataset.splits
    if lacks_val and (needed or len(dataset.splits["train"]) > 1):
        hold_out(dataset, unchecked["train"])
        if unchecked["train"].any():
            leave_out_unchecked(dataset, "val")


def _settle_unusable(dataset: Dataset, needed: tuple[str, ...]) -> None:
    """Stop if nothing is left of a `needed` split, and do without any other."""
    for split, reason in dataset.unusable.items():
        if split in needed:
            raise UserError(reason)
        dataset.splits.pop(split, None)


def _rebuilt_record(
    dataset: Dataset, earlier: EarlierRun, task: LabelNeeds | None
) -> SplitRecord | None:
    """What a model without a record has seen, by reading its training data."""
    then, now = earlier.data, dataset.settings
    same_place = earlier.trained_at(now)
    if then.format == "synthetic" or (same_place and "train" in dataset.splits):
        return None
    for split, index in dataset.splits.items():
        if index.fingerprint() == earlier.fingerprint:
            return SplitRecord.of_training(dataset.kinship(split))
    with suppress(UserError):  # as for an address, which is not fetched on a file's word
        past = replace(then, root=now.root) if same_place else then
        loaded = load_dataset(past, task, ("train",), extra=("val",), earlier=earlier)
        return SplitRecord.of_training(loaded.kinship("train"))
    for split in dataset.splits.keys() - {"train"} if not dataset.held_out else ():
        count = len(dataset.splits[split])
        dataset.findings_of(split).note(Problem.UNKNOWN_SPLIT, str(earlier.path), count=count)
    return None


def load_dataset(
    settings: DataSettings,
    task: LabelNeeds | None,
    splits: tuple[str, ...],
    with_images: bool = True,
    extra: tuple[str, ...] = (),
    earlier: EarlierRun | None = None,
) -> Dataset:
    """Load `splits`, and audit those of `extra` that exist.

    Without a validation set, part of the training set is held out as one. With the `earlier` run of
    a model, images keep their sides and classes their ids. Validation and test splits come without
    the images that the model has trained on, or will.
    """
    if not with_images and earlier and earlier.record:  # only images can be recognised
        with suppress(UserError):
            return load_dataset(settings, task, splits, True, extra, earlier)
    dataset, wanted = Dataset(settings, earlier), splits + extra
    if settings.format != "auto" and (source := SOURCES.find(settings.format)):
        _read_source(dataset, source, task, splits, extra)
    else:
        with decoding_as(settings.encoding):
            read_files(dataset, task, splits, extra, with_images)
        dataset.splits = {s: with_model_masks_marked(x) for s, x in dataset.splits.items()}
    check_group_by(dataset)
    _choose_images(dataset, "val" in wanted, splits)
    kept = {s: dataset.splits[s] for s in SPLITS if s in dataset.splits and s in wanted}
    dataset.splits = _name_numbered_classes(kept)
    dataset.labelled_as = {split: index.classes for split, index in dataset.splits.items()}
    if settings.class_map:
        dataset.splits = _map_classes(dataset, settings.class_map)
    if settings.classes:
        dataset.splits = _choose_classes(dataset, settings.classes)
    dataset.splits = _on_one_skeleton(dataset.splits)
    if earlier:
        _keep_class_ids(dataset, earlier)
    if earlier and earlier.record:
        dataset.seen_before = earlier.record
    elif earlier and with_images and dataset.format != "synthetic":
        dataset.seen_before = _rebuilt_record(dataset, earlier, task)
    if dataset.format != "synthetic":
        leave_out_seen(dataset, only_note=not splits)
    if splits:
        _settle_unusable(dataset, splits)
    compare_classes(dataset.splits, dataset.findings_of)
    _settle_pixel_range(dataset)
    dataset.splits = {s: x.with_keys_of(dataset.settings) for s, x in dataset.splits.items()}
    return dataset


def survey_dataset(
    settings: DataSettings, task: LabelNeeds | None, earlier: EarlierRun | None = None
) -> Dataset:
    """Load every split that there is, and list in `stops` what would end a run.

    The images that a run would not score stay in their splits, and are only noted.
    """
    return load_dataset(settings, task, (), extra=SPLITS, earlier=earlier)
