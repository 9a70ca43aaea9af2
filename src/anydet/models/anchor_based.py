"""What the R-CNNs and RetinaNet have in common: a timm backbone, a neck, anchors and NMS."""

from dataclasses import dataclass

from torch import Tensor, nn

from anydet.base.bounds import between, fraction
from anydet.models.backbones.features import Backbone
from anydet.models.base import ClassRows, DetectorSettings, ModelContext
from anydet.models.layers.norms import Norm
from anydet.models.parts.assignment import Matcher
from anydet.models.parts.losses import BoxLoss, BoxLossSettings, ClassLoss
from anydet.models.parts.necks import all_levels
from anydet.models.parts.registry import Part, PartSettings
from anydet.models.parts.suppression import Suppression
from anydet.models.timm_model import TimmModel, TimmModelSettings
from anydet.ops.anchors import AnchorSettings, anchors_for
from anydet.ops.mirroring import from_both_views
from anydet.ops.soft_nms import with_decayed_scores
from anydet.ops.voting import with_voted_boxes
from anydet.structures import DetectionBatch, Detections


@dataclass(frozen=True)
class AnchorDetectorSettings(DetectorSettings, TimmModelSettings):
    """The settings that the detectors with anchors share."""

    channels: int = between(8, 4096, 256)  # of the FPN and of every head's convolutions
    neck: PartSettings = PartSettings("fpn")
    anchors: AnchorSettings = AnchorSettings()
    matcher: PartSettings = PartSettings("iou")
    class_loss: PartSettings = PartSettings("cross_entropy")
    box_loss: BoxLossSettings = BoxLossSettings()
    suppression: PartSettings = PartSettings("nms")
    nms_iou: float = fraction(0.5)
    box_voting: bool = False  # average each detection's box with those that NMS removed
    soft_nms: bool = False  # also lower the scores of the overlapping boxes that NMS has kept
    test_flip: bool = False  # also predict on the mirrored image, which takes twice the time


class AnchorDetector(TimmModel):
    """A detector whose heads read a feature pyramid of `levels`. Level n has stride 2 ** n.

    The backbone's last level is 5. The neck makes the coarser ones, as `extra_from` says.
    """

    task = "boxes"
    finetuned_stages = 3
    settings: AnchorDetectorSettings

    def __init__(
        self,
        settings: AnchorDetectorSettings,
        context: ModelContext,
        levels: range,
        extra_from: str,
        neck_norm: Norm | None = None,
    ) -> None:
        super().__init__(settings, context)
        self.backbone = Backbone(
            settings.backbone.name, context.download, settings.backbone_norm, range(levels[0], 6)
        )
        self.extra_levels = levels[-1] - 5
        self.pyramid: nn.Module = Part("neck", settings.neck)(
            self.backbone.channels,
            settings.channels,
            norm=neck_norm,
            extra_levels=self.extra_levels,
            extra_from=extra_from,
        )
        self.matcher = Matcher(settings.matcher)
        self.class_loss = ClassLoss(settings.class_loss)
        self.box_loss = BoxLoss(settings.box_loss)
        self.suppression = Suppression(settings.suppression)

    def features(self, batch: DetectionBatch) -> list[Tensor]:
        """The pyramid: [B, C, h, w] for each level, finest first."""
        maps = self.backbone(batch.images, batch.sizes)
        return all_levels(self.pyramid(maps), maps, self.settings.channels, self.extra_levels)

    def anchors(self, batch: DetectionBatch, levels: list[Tensor]) -> Tensor:
        """[A, 4], by level, row, column, ratio and scale."""
        return anchors_for(self.settings.anchors, batch.images.shape[2:], levels)

    def suppress(self, candidates: Detections, sizes: Tensor) -> Detections:
        """The best of `candidates` [B, N], without repeats. With `test_flip` they are [2B, N]."""
        own = self.settings
        if own.test_flip:
            candidates = from_both_views(candidates, sizes)
        limits = own.score_threshold, own.max_detections
        found = self.suppression(
            candidates, *limits, nms_iou=own.nms_iou, fixed_shapes=self.fixed_shapes
        )
        if own.box_voting:
            found = with_voted_boxes(found, candidates)
        if own.soft_nms:
            found = with_decayed_scores(found, own.score_threshold, candidates.valid.shape[1])
        return found

    def stages(self) -> list[list[nn.Parameter]]:
        return self.backbone.stages()

    def _those_present(self, layers: dict[str, ClassRows]) -> dict[str, ClassRows]:
        """A user's head has class layers only if it names them as the built-in one does."""
        names = dict(self.named_modules())
        return {name: rows for name, rows in layers.items() if name in names}
