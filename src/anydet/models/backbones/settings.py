"""The settings of a timm network."""

from dataclasses import dataclass
from typing import Literal

from anydet.base.bounds import Settings


@dataclass(frozen=True)
class BackboneSettings(Settings):
    """The `model.backbone.*` keys."""

    name: str = "resnet50.a1_in1k"
    pretrained: bool = True
    weights: str | None = None  # a timm file, or a checkpoint whose backbone is taken
    norm: Literal["auto", "frozen", "batch", "sync", "group"] = "auto"
