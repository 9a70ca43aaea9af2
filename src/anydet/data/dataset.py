"""Loading a dataset's splits: read, audited, and on one set of classes."""

from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from anydet.data.audit.findings import Finding, Findings, Problem
from anydet.data.audit.objects import audit_objects
from anydet.data.audit.splits import compare_splits, reasons_to_stop
from anydet.data.discovery.layout import Layout
from anydet.data.index import Index
from anydet.data.settings import SPLITS, DataSettings
from anydet.data.sources import SOURCES, IndexSource
from anydet.data.split_reading import read_split
from anydet.data.splitting import hold_out
from anydet.errors import UserError, first_few, first_line, suggestion
from anydet.storage.downloads import download_coco
from anydet.structures import LabelMap

if TYPE_CHECKING:
    from anydet.tasks import Task


@dataclass
class Dataset:
    """The splits that a command asked for."""

    settings: DataSettings
    format: str = "synthetic"
    splits: dict[str, Index] = field(default_factory=dict)
    held_out: bool = False  # the validation images were drawn from the training labels
    stops: list[str] = field(default_factory=list)  # what `survey_dataset` would not train with
    _findings: dict[str, Findings] = field(default_factory=dict)

    def findings_of(self, split: str) -> Findings:
        """Where the findings of one split are noted."""
        return self._findings.setdefault(split, Findings(split))

    @property
    def findings(self) -> list[Finding]:
        """The findings of all splits."""
        return [f for findings in self._findings.values() for f in findings.found.values()]

    @property
    def class_names(self) -> tuple[str, ...]:
        """The classes of all splits."""
        return tuple(
            dict.fromkeys(n for index in self.splits.values() for n in index.classes.names)
        )

    def report(self) -> dict[str, Any]:
        """The content of audit.json."""
        counts = {s: {"images": len(i), "objects": len(i.labels)} for s, i in self.splits.items()}
        findings = list(map(asdict, self.findings))
        return {
            **counts,
            "format": self.format,
            "classes": list(self.class_names),
            "findings": findings,
        }


def _read(
    dataset: Dataset, layout: Layout, split: str, with_images: bool
) -> tuple[Index, list[str]]:
    located = layout.locate(split)
    if not dataset.splits:
        dataset.format = located.reader.name
    index, findings = read_split(located, split, dataset.settings, with_images)
    dataset.findings_of(split).found |= findings.found
    stops = reasons_to_stop(index, findings, dataset.settings)
    if not stops and (not len(index) or (split == "train" and index.crowd.all())):
        cause = "only crowd regions" if len(index.crowd) else "no usable objects"
        notes = "".join(
            f"\n{f}" for f in findings.found.values() if f.action in ("dropped", "skipped")
        )
        stops.append(f"{located.source.path} has {cause} to train on. Check the export.{notes}")
    return index, stops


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


def _choose_classes(dataset: Dataset, wanted: tuple[str, ...]) -> dict[str, Index]:
    for name in wanted:
        if name not in (known := dataset.class_names):
            cure = suggestion(name, known) or f" It has {first_few(known, 12)}."
            raise UserError(f"data.classes: the data has no class named {name}.{cure}")
    chosen = {}
    for split, index in dataset.splits.items():
        pairs = zip(index.classes.names, index.classes.ids, strict=True)
        ids = {name: category for name, category in pairs if name in wanted}
        index = index.relabelled(LabelMap(tuple(ids), tuple(ids.values())))
        # For a detector the other images are background; a classifier has no use for them.
        labelled = np.flatnonzero(np.diff(index.object_offsets))
        chosen[split] = index if index.has_boxes else index.select_images(labelled)
        if (not len(chosen[split]) and split != "test") or (split == "train" and index.crowd.all()):
            raise UserError(f"The {split} split has no objects of data.classes. Choose others.")
    return chosen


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


def _read_files(
    dataset: Dataset,
    task: "Task | None",
    needed: tuple[str, ...],
    extra: tuple[str, ...],
    with_images: bool,
) -> None:
    settings = dataset.settings
    _provide_coco(settings, (needed or extra) if with_images else ())
    layout = Layout(settings, not task.has_boxes if task else None, dataset.findings_of("all"))
    wanted = needed + tuple(split for split in extra if layout.has(split))
    holds_out = "val" in needed + extra and not layout.has("val") and layout.has("train")
    for split in dict.fromkeys("train" if s == "val" and holds_out else s for s in wanted):
        try:
            index, stops = _read(dataset, layout, split, with_images)
        except UserError as error:
            if split not in extra or not needed:
                raise
            dataset.findings_of(split).note(Problem.UNREADABLE_SPLIT, first_line(error))
            continue
        dataset.splits[split] = index
        dataset.stops += stops if split not in extra or not needed else []
        if dataset.stops and needed:
            raise UserError(dataset.stops[0])
    if holds_out and (needed or len(dataset.splits["train"]) > 1):
        parts = hold_out(dataset.splits["train"], settings.val_fraction, settings.split_seed)
        dataset.splits.update(zip(("train", "val"), parts, strict=True))
        dataset.held_out = True
    kept = {s: dataset.splits[s] for s in SPLITS if s in dataset.splits and s in needed + extra}
    dataset.splits = _name_numbered_classes(kept)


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

    @cache
    def read(split: str) -> Index | None:
        index = source(settings, split, classify)
        if index is None or drawn:
            return index
        return audit_objects(index, settings, dataset.findings_of(split))

    splits = {split: read(split) for split in needed or extra}
    if "val" in splits and splits["val"] is None and (train := read("train")):
        train, splits["val"] = hold_out(train, settings.val_fraction, settings.split_seed)
        splits |= {"train": train} if "train" in splits else {}
        dataset.held_out = True
    dataset.splits = {split: index for split, index in splits.items() if index is not None}
    for split in needed or (() if dataset.splits else ("train",)):
        if split not in dataset.splits:
            raise UserError(f"data.format={settings.format} has no {split} split.")


def load_dataset(
    settings: DataSettings,
    task: "Task | None",
    splits: tuple[str, ...],
    with_images: bool = True,
    extra: tuple[str, ...] = (),
) -> Dataset:
    """Load `splits`, and audit those of `extra` that exist.

    Without a validation set, part of the training set is held out as one.
    """
    dataset = Dataset(settings)
    if settings.format != "auto" and (source := SOURCES.find(settings.format)):
        _read_source(dataset, source, task, splits, extra)
    else:
        _read_files(dataset, task, splits, extra, with_images)
    if settings.classes:
        dataset.splits = _choose_classes(dataset, settings.classes)
    compare_splits(dataset.splits, dataset.findings_of)
    return dataset


def survey_dataset(settings: DataSettings, task: "Task | None") -> Dataset:
    """Load every split that there is, and list in `stops` what would end a run."""
    return load_dataset(settings, task, (), extra=SPLITS)
