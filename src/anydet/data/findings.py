"""What reading and auditing found, and what was done about it."""

from dataclasses import dataclass, field
from enum import Enum


class Problem(Enum):
    """A value is what was counted, and the action taken."""

    EMPTY_IMAGE = "images without objects", "kept as background"
    EMPTY_BOX = "boxes that are empty, inverted or outside their image", "dropped"
    BOX_LEAVES_IMAGE = "boxes that cross the edge of their image", "clipped for training"
    CORNER_BOXES = (
        "boxes that look like [x1, y1, x2, y2]",
        "read as [x, y, width, height], as the format says; check the export",
    )
    NORMALISED_BOXES = (
        "boxes that look like fractions of the image",
        "read as pixels, as the format says; check the export",
    )
    SHORT_POLYGON = "polygon parts with fewer than three points", "dropped"
    NO_MASK = "objects without a mask", "their boxes train, and mask AP ignores them"
    UNKNOWN_IMAGE = "annotations of an image that is not listed", "dropped"
    PARENT_CATEGORY = "unused parent categories", "dropped"
    SHARED_CLASS_NAME = "categories that share a name", "kept apart, with the id in the name"
    UNTRAINED_CLASS = "classes with objects here and none in training", "scored, and never found"
    RESIZED_IMAGE = "images resized after labelling", "labels scaled with them"
    EXIF_IGNORED = "images labelled without their EXIF rotation", "read without it"
    PAST_DETECTION_LIMIT = (
        "images with more objects than model.max_detections",
        "all objects count, so raise the limit or AP stays low",
    )
    OTHER_LABELS = "other label files", "not read; data.format or data.train.annotations picks one"


@dataclass
class Finding:
    kind: str
    split: str
    what: str
    action: str
    count: int = 0
    examples: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        where = f"{self.count} in {self.split}, such as {self.examples[0]}"
        return f"{self.what[0].upper()}{self.what[1:]} ({where}): {self.action}."


@dataclass
class Findings:
    """The findings of one split."""

    split: str
    found: dict[str, Finding] = field(default_factory=dict)

    def note(self, problem: Problem, *examples: str, count: int | None = None) -> None:
        """Record one case per example, or `count` cases of which these are the first."""
        if examples:
            kind = problem.name.lower()
            finding = self.found.setdefault(kind, Finding(kind, self.split, *problem.value))
            finding.count += len(examples) if count is None else count
            finding.examples += examples[: 5 - len(finding.examples)]
