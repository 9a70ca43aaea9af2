"""What Mask R-CNN and RetinaNet have in common: a timm backbone, an FPN, anchors and NMS."""

from dataclasses import dataclass

from anydet.bounds import between, fraction
from anydet.models.backbones.timm_model import TimmModelSettings
from anydet.models.base import DetectorSettings
from anydet.ops.anchors import AnchorSettings
from anydet.ops.losses import BoxLossSettings


@dataclass(frozen=True)
class AnchorDetectorSettings(DetectorSettings, TimmModelSettings):
    """The settings that the detectors with anchors share."""

    channels: int = between(8, 4096, 256)  # of the FPN and of every head's convolutions
    anchors: AnchorSettings = AnchorSettings()
    box_loss: BoxLossSettings = BoxLossSettings()
    nms_iou: float = fraction(0.5)
