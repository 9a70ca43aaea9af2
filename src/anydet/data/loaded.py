"""A dataset as it has been loaded: its splits, and what the audit found."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from anydet.data.audit.findings import MISLEADING, Finding, Findings
from anydet.data.index import Index
from anydet.data.settings import DataSettings
from anydet.data.splits.kinship import Kinship
from anydet.data.splits.record import EarlierRun, SplitRecord, identities
from anydet.structures import LabelMap


@dataclass
class Dataset:
    """The splits that a command asked for.

    Attributes:
        earlier: the training of the model that the data is for, if it has had one
        root: the local folder of `data.root`
        held_out: whether the validation images were drawn from the training labels
        stops: what `survey_dataset` would not train with
        labelled_as: each split's classes before `data.class_map` and `data.classes`
    """

    settings: DataSettings
    earlier: EarlierRun | None = None
    format: str = "synthetic"
    root: Path | None = None
    splits: dict[str, Index] = field(default_factory=dict)
    held_out: bool = False
    stops: list[str] = field(default_factory=list)
    labelled_as: dict[str, LabelMap] = field(default_factory=dict)
    _findings: dict[str, Findings] = field(default_factory=dict)

    def findings_of(self, split: str) -> Findings:
        """Where the findings of one split are noted."""
        return self._findings.setdefault(split, Findings(split))

    @property
    def findings(self) -> list[Finding]:
        """The findings of all splits."""
        return [f for findings in self._findings.values() for f in findings.found.values()]

    def warnings(self, split: str) -> list[Finding]:
        """The findings that nobody may miss who reads this split's scores."""
        return self.findings_of(split).among(MISLEADING)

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
        record = (self.earlier.record if self.earlier else None) or SplitRecord.empty()
        if self.format == "synthetic":  # no two of its splits share an image
            return record
        return record.extended(*(identities(self.kinship(split)) for split in ("train", "val")))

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
