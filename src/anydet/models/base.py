"""What training, evaluation and weight loading need from every model."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, NamedTuple, Self

import torch
from torch import Tensor, nn

from anydet.bounds import between, fraction, positive
from anydet.models.convolution import use_fast_convs
from anydet.models.narrow_maps import widen_narrow_maps
from anydet.models.norms import Norm, suitable_norm
from anydet.models.timm_networks import BackboneSettings
from anydet.ops.anchors import AnchorSettings
from anydet.ops.losses import BoxLossSettings
from anydet.ops.roi_align import RoiAlignRoute

Task = Literal["boxes", "masks", "classes"]


@dataclass(frozen=True)
class ModelSettings:
    architecture: str = ""
    weights: str | None = None
    backbone: BackboneSettings = BackboneSettings()
    adamw_lr_factor: float = positive(1.0)  # on the default rate

    @property
    def starts_trained(self) -> bool:
        return bool(self.weights or self.backbone.weights or self.backbone.pretrained)

    @property
    def detection_limit(self) -> int | None:
        return self.max_detections if isinstance(self, DetectorSettings) else None

    @property
    def mask_slots(self) -> int:
        """The most RoIs of an image that a training step computes a mask for."""
        return 0

    def with_norms(self, batch_size: int, inherited: "ModelSettings | None" = None) -> Self:
        """Settle each norm left at `auto`. `inherited` describes the weights to be loaded."""
        if self.backbone.norm != "auto":
            return self
        grouped = inherited is not None and inherited.backbone.norm == "group"
        norm = "group" if grouped else suitable_norm(self.starts_trained, batch_size)
        return replace(self, backbone=replace(self.backbone, norm=norm))

    @property
    def backbone_norm(self) -> Norm:
        """An unsettled `auto` is taken as for a small batch."""
        norm = self.backbone.norm
        return suitable_norm(self.starts_trained, 1) if norm == "auto" else norm


@dataclass(frozen=True)
class DetectorSettings(ModelSettings):
    channels: int = between(8, 4096, 256)  # of the pyramid and of every head's convolutions
    anchors: AnchorSettings = AnchorSettings()
    box_loss: BoxLossSettings = BoxLossSettings()
    score_threshold: float = fraction(0.05)
    nms_iou: float = fraction(0.5)
    max_detections: int = positive(100)


class ClassRows(NamedTuple):
    """How a layer's output rows divide among classes: [blocks, leading + K, width], flattened."""

    blocks: int = 1
    leading: int = 0
    width: int = 1


class Model(nn.Module, ABC):
    """Calling a model on a batch with targets gives its named losses."""

    task: ClassVar[Task]
    settings: ModelSettings
    roi_align: RoiAlignRoute = "gather"  # for a model that pools RoIs; it changes only the speed

    @abstractmethod
    def forward(self, batch: Any) -> dict[str, Tensor]: ...

    @abstractmethod
    def predict(self, batch: Any) -> Any:
        """Return `Detections`, or a classifier's probabilities [B, K]."""

    @abstractmethod
    def stages(self) -> list[list[nn.Parameter]]:
        """The backbone's parameters in stages, from the input on. All others are the heads'."""

    @abstractmethod
    def class_layers(self) -> dict[str, ClassRows]:
        """The layers whose rows belong to classes, by module name."""

    def use_fast_kernels(self) -> None:
        use_fast_convs(self)
        widen_narrow_maps(self)
        self.to(memory_format=torch.channels_last)
