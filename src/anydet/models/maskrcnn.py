"""Mask R-CNN (He et al., 2017) on padded batches. The defaults are torchvision's."""

from dataclasses import dataclass

from torch import Tensor

from anydet.models.base import ClassRows
from anydet.models.fasterrcnn import FasterRcnn, FasterRcnnSettings
from anydet.models.heads.box_head import TrainingRois
from anydet.models.heads.mask_head import MaskHead, MaskHeadSettings
from anydet.models.layers.norms import Norm
from anydet.models.registry import register_model
from anydet.ops.feature_table import FeatureTable
from anydet.ops.mirroring import in_both_views, mean_of_views
from anydet.structures import Detections, Targets


@dataclass(frozen=True)
class MaskRcnnSettings(FasterRcnnSettings):
    """The keys of `model=maskrcnn`."""

    architecture: str = "maskrcnn"
    mask_head: MaskHeadSettings = MaskHeadSettings()

    @property
    def mask_slots(self) -> int:
        return min(self.box_head.max_positive, self.mask_head.samples or self.box_head.samples)


@register_model("maskrcnn")
class MaskRcnn(FasterRcnn):
    """Faster R-CNN with a further head, which gives each region a mask."""

    task = "masks"
    settings_class = MaskRcnnSettings
    settings: MaskRcnnSettings

    def _build_roi_heads(self, classes: int, norm: Norm | None) -> None:
        super()._build_roi_heads(classes, norm)
        own = self.settings
        self.mask_head = MaskHead(own.channels, classes, own.mask_head, norm, own.aligned_rois)

    def _roi_losses(
        self, features: FeatureTable, rois: TrainingRois, targets: Targets
    ) -> dict[str, Tensor]:
        leading = TrainingRois(*(x[:, : self.settings.mask_slots] for x in rois))
        return {
            **super()._roi_losses(features, rois, targets),
            "mask": self.mask_head.loss(features, leading, targets, self.fixed_shapes),
        }

    def _roi_detections(
        self, features: FeatureTable, proposals: Tensor, valid: Tensor, sizes: Tensor
    ) -> Detections:
        found = super()._roi_detections(features, proposals, valid, sizes)
        if self.settings.test_flip:
            masks = self.mask_head.predict(features, in_both_views(found, sizes), self.fixed_shapes)
            return found._replace(masks=mean_of_views(masks))
        return found._replace(masks=self.mask_head.predict(features, found, self.fixed_shapes))

    def class_layers(self) -> dict[str, ClassRows]:
        return super().class_layers() | {"mask_head.classes": ClassRows()}
