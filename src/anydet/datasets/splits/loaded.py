"""A dataset as it has been loaded: its splits, and what the audit found."""

from collections import defaultdict
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from anydet.base.finding import Finding, as_one_note
from anydet.datasets.findings import SAID_BESIDE_SCORES, Findings
from anydet.datasets.index import Index
from anydet.datasets.settings import DataSettings
from anydet.datasets.splits.kinship import Kinship
from anydet.datasets.splits.record import EarlierRun, SplitRecord
from anydet_runtime.structures import LabelMap

_FEWEST_IMAGES, _FEWEST_LABELS = 20, 50  # with fewer, chance moves a score by about 0.1


@dataclass
class Dataset:
    """The splits that a command asked for.

    Attributes:
        earlier: the training of the model that the data is for, if it has had one
        seen_before: the record of that training; rebuilt from its data if it stored none
        root: the local folder of `data.root`
        held_out: whether the validation images were drawn from the training labels
        stops: what `survey_dataset` would not train with
        labelled_as: each split's classes before `data.class_map` and `data.classes`
        left_out: the images of a scored split that the model has seen, if there are any
        unusable: why nothing is left of a split, which only a survey then keeps, whole
    """

    settings: DataSettings
    earlier: EarlierRun | None = None
    format: str = "synthetic"
    root: Path | None = None
    splits: dict[str, Index] = field(default_factory=dict)
    held_out: bool = False
    stops: list[str] = field(default_factory=list)
    labelled_as: dict[str, LabelMap] = field(default_factory=dict)
    left_out: dict[str, Index] = field(default_factory=dict)
    unusable: dict[str, str] = field(default_factory=dict)
    seen_before: SplitRecord | None = None
    _findings: dict[str, Findings] = field(default_factory=dict)

    def findings_of(self, split: str) -> Findings:
        """Where the findings of one split are noted."""
        return self._findings.setdefault(split, Findings(split))

    @property
    def findings(self) -> list[Finding]:
        """The findings of all splits."""
        return [f for findings in self._findings.values() for f in findings.found.values()]

    def keep_only(self, split: str) -> None:
        """Forget the other splits, and their findings."""
        for other in (self.splits.keys() | self.unusable.keys()) - {split}:
            for by_split in (self.splits, self.unusable, self._findings):
                by_split.pop(other, None)

    def notes(self) -> list[str]:
        """The findings, each once for all splits; and whether the scores can be trusted."""
        alike = defaultdict(list)
        for finding in self.findings:
            alike[finding.kind, finding.action].append(finding)
        return [*map(as_one_note, alike.values()), *self._too_small(), *self.unusable.values()]

    def _too_small(self) -> list[str]:
        val = self.splits.get("val")
        if val is None or self.format == "synthetic":
            return []
        if len(val) >= _FEWEST_IMAGES and len(val.labels) >= _FEWEST_LABELS:
            return []
        size, needed = f"{len(val)} images", f"{_FEWEST_LABELS} images"
        if val.has_boxes:
            size += f" with {len(val.labels):,} objects"
            needed = f"{_FEWEST_IMAGES} images with {_FEWEST_LABELS} objects"
        share = f", or raise data.val_fraction from {self.settings.val_fraction:g}"
        return [
            f"The validation set is too small to trust: {size}, where a score needs at least "
            f"{needed}. Label more{share if self.held_out else ''}."
        ]

    def warnings(self, split: str) -> list[Finding]:
        """The findings that nobody may miss who reads this split's scores."""
        return self.findings_of(split).among(SAID_BESIDE_SCORES)

    @property
    def class_names(self) -> tuple[str, ...]:
        """The classes of all splits."""
        return tuple(
            dict.fromkeys(n for index in self.splits.values() for n in index.classes.names)
        )

    def kinship(self, split: str) -> Kinship:
        """What ties the images of a split to others."""
        return Kinship(self.splits[split], self.root, self.settings.group_by)

    def record(self) -> SplitRecord:
        """What a model has seen once it has trained on this data, after its `earlier` run."""
        record = self.seen_before or SplitRecord.empty()
        if self.format == "synthetic" or "train" not in self.splits:  # drawn splits share no image
            return record
        train = self.kinship("train")
        record = record.with_trained(train)
        for index in filter(None, (self.splits.get("val"), self.left_out.get("val"))):
            record = record.with_held_out(replace(train, index=index))
        return record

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
