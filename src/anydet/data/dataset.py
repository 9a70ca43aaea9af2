"""Loading a dataset's splits: read, audited, and on one set of classes."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from anydet.data.audit import audit_images, audit_objects, note_where
from anydet.data.builder import IndexBuilder
from anydet.data.discovery import Layout, format_name
from anydet.data.findings import Finding, Findings, Problem
from anydet.data.image_finder import ImageFinder
from anydet.data.index import Index
from anydet.data.settings import DataSettings
from anydet.data.splitting import hold_out
from anydet.data.synthetic import synthetic_index
from anydet.errors import UserError, first_few, suggestion
from anydet.models.base import Task
from anydet.structures import LabelMap


@dataclass
class Dataset:
    """The splits that a command asked for."""

    settings: DataSettings
    format: str = "synthetic"
    splits: dict[str, Index] = field(default_factory=dict)
    held_out: bool = False  # the validation images were drawn from the training labels
    _findings: dict[str, Findings] = field(default_factory=dict)

    def findings_of(self, split: str) -> Findings:
        return self._findings.setdefault(split, Findings(split))

    @property
    def findings(self) -> list[Finding]:
        return [f for findings in self._findings.values() for f in findings.found.values()]

    def report(self) -> dict[str, Any]:
        """The content of audit.json."""
        counts = {s: {"images": len(i), "objects": len(i.labels)} for s, i in self.splits.items()}
        names = dict.fromkeys(name for i in self.splits.values() for name in i.classes.names)
        return {**counts, "classes": list(names), "findings": list(map(asdict, self.findings))}


def _read(dataset: Dataset, layout: Layout, split: str, with_images: bool) -> Index:
    reader, source, tree = layout.locate(split)
    dataset.format = format_name(reader)
    findings = dataset.findings_of(split)
    builder = IndexBuilder(findings)
    reader.read(source, ImageFinder(tree if with_images else None, source.path, split), builder)
    index = builder.build()
    if not len(index):
        raise UserError(f"{source.path} lists no images. Check the export.")
    index = audit_objects(audit_images(index, findings) if with_images else index, findings)
    if split == "train" and index.crowd.all():
        cause = "only crowd regions" if len(index.crowd) else "no usable objects"
        notes = "".join(f"\n{f}" for f in dataset.findings if f.action == "dropped")
        raise UserError(f"{source.path} has {cause} to train on. Check the export.{notes}")
    return index


def _choose_classes(splits: dict[str, Index], wanted: tuple[str, ...]) -> dict[str, Index]:
    known = list(dict.fromkeys(name for index in splits.values() for name in index.classes.names))
    for name in wanted:
        if name not in known:
            cure = suggestion(name, known) or f" It has {first_few(known, 12)}."
            raise UserError(f"data.classes: the data has no class named {name}.{cure}")
    chosen = {}
    for split, index in splits.items():
        pairs = zip(index.classes.names, index.classes.ids, strict=True)
        ids = {name: category for name, category in pairs if name in wanted}
        index = index.relabelled(LabelMap(tuple(ids), tuple(ids.values())))
        # For a detector the other images are background; a classifier has no use for them.
        labelled = np.flatnonzero(np.diff(index.object_offsets))
        chosen[split] = index if index.has_boxes else index.select_images(labelled)
        if not len(chosen[split]) or (split == "train" and index.crowd.all()):
            raise UserError(f"The {split} split has no objects of data.classes. Choose others.")
    return chosen


def load_dataset(
    settings: DataSettings, task: Task | None, splits: tuple[str, ...], with_images: bool = True
) -> Dataset:
    """Load `splits`. Without a validation set, part of the training set is held out as one."""
    dataset = Dataset(settings)
    if settings.format == "synthetic":
        if settings.root or any(settings.paths(split).annotations for split in ("train", *splits)):
            raise UserError("data=synthetic reads no files. Add data=custom, or data=coco.")
        dataset.splits = {s: synthetic_index(settings, s, task == "classes") for s in splits}
    else:
        layout = Layout(settings, task == "classes" if task else None, dataset.findings_of("all"))
        dataset.held_out = "val" in splits and not layout.has("val") and layout.has("train")
        read = dict.fromkeys("train" if s == "val" and dataset.held_out else s for s in splits)
        dataset.splits = {split: _read(dataset, layout, split, with_images) for split in read}
        if dataset.held_out:
            parts = hold_out(dataset.splits["train"], settings.val_fraction, settings.split_seed)
            dataset.splits.update(zip(("train", "val"), parts, strict=True))
        dataset.splits = {split: dataset.splits[split] for split in splits}
    if settings.classes:
        dataset.splits = _choose_classes(dataset.splits, settings.classes)
    return dataset


def match_to_model(
    dataset: Dataset, task: Task, classes: LabelMap, max_detections: int | None
) -> None:
    """Put every split on the model's labels, followed by any classes that only the split has."""
    for split, index in dataset.splits.items():
        findings = dataset.findings_of(split)
        if index.has_boxes == (task == "classes"):
            cure = "a detector" if index.has_boxes else "model=classifier"
            raise UserError(f"data.format={dataset.format} does not suit this model. Use {cure}.")
        if not set(index.classes.names) & set(classes.names) and len(index.labels):
            raise UserError(
                f"The {split} classes ({first_few(index.classes.names)}) have no name in common "
                f"with the model's ({first_few(classes.names)}). Check the data, or its names."
            )
        index = dataset.splits[split] = index.relabelled(classes.extended(index.classes))
        untrained = np.unique(index.labels[index.labels >= len(classes)])
        findings.note(Problem.UNTRAINED_CLASS, *(index.classes.names[n] for n in untrained))
        if task == "masks" and split == "train" and not index.has_mask[~index.crowd].any():
            raise UserError(
                "Mask R-CNN needs masks, and the training labels hold only boxes. Use "
                "model=retinanet or model=retinanet_small, or export the labels with polygons."
            )
        if task == "masks":
            note_where(findings, Problem.NO_MASK, ~index.has_mask & ~index.crowd, index.describe)
        if max_detections and split != "train":
            crowded = np.diff(index.object_offsets) > max_detections
            note_where(findings, Problem.PAST_DETECTION_LIMIT, crowded, index.file)
