"""What Mask R-CNN and RetinaNet have in common: a timm backbone, an FPN, anchors and NMS."""

from dataclasses import dataclass

from torch import Tensor

from anydet.base.bounds import between, fraction
from anydet.models.backbones.timm_model import TimmModelSettings
from anydet.models.base import DetectorSettings
from anydet.ops.anchors import AnchorSettings
from anydet.ops.losses import BoxLossSettings
from anydet.ops.mirroring import from_both_views
from anydet.ops.nms import best_detections
from anydet.ops.soft_nms import with_decayed_scores
from anydet.ops.voting import with_voted_boxes
from anydet.structures import Detections


@dataclass(frozen=True)
class AnchorDetectorSettings(DetectorSettings, TimmModelSettings):
    """The settings that the detectors with anchors share."""

    channels: int = between(8, 4096, 256)  # of the FPN and of every head's convolutions
    anchors: AnchorSettings = AnchorSettings()
    box_loss: BoxLossSettings = BoxLossSettings()
    nms_iou: float = fraction(0.5)
    box_voting: bool = False  # average each detection's box with those that NMS removed
    soft_nms: bool = False  # also lower the scores of the overlapping boxes that NMS has kept
    test_flip: bool = False  # also predict on the mirrored image, which takes twice the time

    def detections_from(
        self, candidates: Detections, sizes: Tensor, fixed_shapes: bool
    ) -> Detections:
        """The best of `candidates` [B, N], without repeats. With `test_flip` they are [2B, N]."""
        if self.test_flip:
            candidates = from_both_views(candidates, sizes)
        found = best_detections(candidates, self.nms_iou, self.max_detections, fixed_shapes)
        if self.box_voting:
            found = with_voted_boxes(found, candidates)
        if self.soft_nms:
            found = with_decayed_scores(found, self.score_threshold, candidates.valid.shape[1])
        return found
