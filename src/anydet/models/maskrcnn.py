"""Mask R-CNN (He et al., 2017) on padded batches. The defaults are torchvision's."""

from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional

from anydet.models.base import ClassRows, ModelContext
from anydet.models.fasterrcnn import FasterRcnn, FasterRcnnSettings, TrainingRois
from anydet.models.heads.mask_head import MaskHeadSettings
from anydet.models.heads.regions import Regions
from anydet.models.parts.registry import Part, check_shape
from anydet.models.registry import register_model
from anydet.ops.counts import global_count
from anydet.ops.feature_table import FeatureTable
from anydet.ops.mask_targets import crop_mask_targets
from anydet.ops.mirroring import in_both_views, mean_of_views
from anydet.ops.slots import take, zero_padding
from anydet.structures import Detections, Targets


@dataclass(frozen=True)
class MaskRcnnSettings(FasterRcnnSettings):
    """The keys of `model=maskrcnn`."""

    architecture: str = "maskrcnn"
    mask_head: MaskHeadSettings = MaskHeadSettings()

    @property
    def branch_slots(self) -> int:
        return min(self.box_head.max_positive, self.mask_head.samples or self.box_head.samples)


@register_model("maskrcnn")
class MaskRcnn(FasterRcnn):
    """Faster R-CNN with a further branch, which gives each region a mask of its class."""

    task = "masks"
    settings_class = MaskRcnnSettings
    settings: MaskRcnnSettings

    def __init__(self, settings: MaskRcnnSettings, context: ModelContext) -> None:
        super().__init__(settings, context)
        head = Part("mask_head", settings.mask_head)
        self.mask_head: nn.Module = head(settings.channels, context.classes, norm=settings.norm)

    def roi_losses(
        self, features: FeatureTable, rois: TrainingRois, targets: Targets
    ) -> dict[str, Tensor]:
        losses = super().roi_losses(features, rois, targets)
        leading = rois.first(self.settings.branch_slots)
        return losses | {"mask": self.mask_loss(features, leading, targets)}

    def detect(
        self, features: FeatureTable, proposals: Tensor, valid: Tensor, sizes: Tensor
    ) -> Detections:
        found = super().detect(features, proposals, valid, sizes)
        if self.settings.test_flip:
            masks = mean_of_views(self.masks(features, in_both_views(found, sizes)))
        else:
            masks = self.masks(features, found)
        return found._replace(masks=masks)

    def mask_loss(self, features: FeatureTable, rois: TrainingRois, targets: Targets) -> Tensor:
        """The mean cross-entropy of the pixels of the positive RoIs whose objects have masks."""
        assert targets.masks is not None and targets.has_mask is not None
        wanted = rois.positive & take(targets.has_mask, rois.objects)
        regions = self.occupied_regions(features, rois.boxes, wanted)
        objects = regions.images, regions.pick(rois.objects)
        logits = self._mask_logits(regions, targets.labels[objects])
        patches, spans = targets.masks[objects], targets.boxes[objects]
        truth = crop_mask_targets(patches, spans, regions.boxes, logits.shape[-1])
        truth = zero_padding(truth, regions.valid)
        losses = functional.binary_cross_entropy_with_logits(logits, truth, reduction="none")
        return zero_padding(losses.mean((1, 2)), regions.valid).sum() / global_count(regions.valid)

    def masks(self, features: FeatureTable, found: Detections) -> Tensor:
        """The probabilities [B, D, M, M] in the boxes of `found` [B, D]."""
        regions = self.occupied_regions(features, found.boxes, found.valid)
        logits = self._mask_logits(regions, regions.pick(found.labels))
        return regions.put_back(logits.sigmoid(), found.valid.shape)

    def _mask_logits(self, regions: Regions, labels: Tensor) -> Tensor:
        logits = self.mask_head(regions, labels).float()
        side = logits.shape[-1]
        check_shape("mask_head", "the labels' logits", logits, (labels.shape[0], side, side))
        return logits

    def class_layers(self) -> dict[str, ClassRows]:
        return super().class_layers() | self._those_present({"mask_head.classes": ClassRows()})
