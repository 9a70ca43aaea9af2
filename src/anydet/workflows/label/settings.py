"""The keys of `anydet label`."""

from dataclasses import dataclass, field
from typing import Any, Literal

from anydet.base.bounds import at_least, between
from anydet.config.data import names_data
from anydet.config.keys import Job
from anydet.deploy.prelabels.label_files import Tool


@dataclass(frozen=True, kw_only=True)
class LabelJob(Job):
    """The keys of `anydet label`."""

    make: Literal["masks", "selection"] | None = None  # masks or selection
    data: dict[str, Any] = field(default_factory=dict)
    accelerator: str = "auto"
    precision: str = "auto"
    weights: str = "hf://facebook/sam2.1-hiera-tiny"  # masks: a SAM 2, or its folder
    labels_as: Tool | None = None  # masks: also as coco, yolo, labelme, cvat or label_studio
    max_pictures: int = between(0, 2000, 100)  # masks: how many of the least certain are drawn
    source: str | None = None  # selection: a folder, a video or a glob
    count: int | None = at_least(1, None)  # selection: how many images to choose
    checkpoint: str | None = None  # selection: a model whose doubt counts too

    @property
    def has_data(self) -> bool:
        """Whether the `data.*` keys point to a dataset."""
        return names_data(self.data | {"format": None}) or self.data.get("format") != "auto"
