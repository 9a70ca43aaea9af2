"""What a model's task needs of a dataset's labels."""

from typing import ClassVar

from anydet.datasets.findings import Findings
from anydet.datasets.index import Fields, Index
from anydet_runtime.structures import LabelMap


class LabelNeeds:
    """The part of a task that reading and auditing a dataset consult."""

    reads_image_classes: ClassVar[bool] = False  # the formats that give each image one class
    optional_fields: ClassVar[Fields] = ()  # the others are passed over, faults and all

    def suits(self, index: Index) -> bool:
        """Whether these labels are of the kind that the task reads."""
        return index.has_boxes != self.reads_image_classes

    def check_trainable(self, train: Index) -> None:
        """Refuse a training split that suits the task, and that it could learn nothing from."""

    def check_scorable(self, index: Index, split: str, classes: LabelMap) -> None:
        """Refuse a split that suits the task, and that a model of `classes` cannot be scored on."""

    def note_gaps(self, index: Index, findings: Findings) -> None:
        """Note the objects that lack something which the task learns."""
