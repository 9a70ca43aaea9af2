"""Mask R-CNN (He et al., 2017) on padded batches. The defaults are torchvision's."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import torch
from torch import Tensor, nn

from anydet.models.anchor_based import AnchorDetectorSettings
from anydet.models.backbones.features import Backbone
from anydet.models.backbones.timm_model import TimmModel
from anydet.models.base import ClassRows, ModelContext, ModelSettings
from anydet.models.heads.box_head import BoxHead, BoxHeadSettings, TrainingRois
from anydet.models.heads.mask_head import MaskHead, MaskHeadSettings
from anydet.models.heads.rpn import Rpn, RpnSettings
from anydet.models.layers.fpn import Fpn
from anydet.models.layers.norms import suitable_norm
from anydet.models.registry import register_model
from anydet.ops.anchors import anchors_for
from anydet.ops.feature_table import feature_table
from anydet.ops.nms import best_detections
from anydet.ops.packed_levels import pack_levels
from anydet.structures import DetectionBatch, Detections


@dataclass(frozen=True)
class MaskRcnnSettings(AnchorDetectorSettings):
    """The keys of `model=maskrcnn`."""

    architecture: str = "maskrcnn"
    head_norm: Literal["auto", "frozen", "batch", "sync", "group"] | None = None
    aligned_rois: bool = False
    rpn: RpnSettings = RpnSettings()
    box_head: BoxHeadSettings = BoxHeadSettings()
    mask_head: MaskHeadSettings = MaskHeadSettings()

    @property
    def mask_slots(self) -> int:
        return self.box_head.max_positive

    def settled(self, batch_size: int, inherited: ModelSettings | None = None) -> Self:
        settled = super().settled(batch_size, inherited)
        if self.head_norm != "auto":
            return settled
        if isinstance(inherited, MaskRcnnSettings) and inherited.head_norm == "group":
            return replace(settled, head_norm="group")
        return replace(settled, head_norm=suitable_norm(bool(self.weights), batch_size))


@register_model("maskrcnn")
class MaskRcnn(TimmModel):
    """A two-stage detector: an RPN proposes regions, and heads give their boxes and masks."""

    task = "masks"
    finetuned_stages = 3
    settings_class = MaskRcnnSettings
    settings: MaskRcnnSettings

    def __init__(self, settings: MaskRcnnSettings, context: ModelContext) -> None:
        super().__init__(settings, context)
        classes, download = context.classes, context.download
        norm = settings.settled(batch_size=1).head_norm
        assert norm != "auto"
        channels, aligned = settings.channels, settings.aligned_rois
        self.backbone = Backbone(
            settings.backbone.name, download, settings.backbone_norm, levels=range(2, 6)
        )
        self.pyramid = Fpn(self.backbone.channels, channels, norm, 1, "subsampling")
        self.rpn = Rpn(channels, settings.anchors.per_cell, settings.rpn, settings.box_loss)
        self.box_head = BoxHead(
            channels, classes, settings.box_head, settings.box_loss, norm, aligned
        )
        self.mask_head = MaskHead(channels, classes, settings.mask_head, norm, aligned)
        self.use_fast_kernels()

    @property
    def _pools_with_kernel(self) -> bool:
        return self.roi_align == "torchvision" or torch.compiler.is_exporting()

    def forward(self, batch: DetectionBatch) -> dict[str, Tensor]:
        targets = batch.targets
        assert targets is not None
        levels = self.pyramid(self.backbone(batch.images, batch.sizes), self.fixed_shapes)
        table = feature_table(levels, self.fixed_shapes)
        features = pack_levels(levels[:-1]) if self._pools_with_kernel else table
        anchors = anchors_for(self.settings.anchors, batch.images.shape[2:], levels)
        proposals, valid = self.rpn.propose(levels, anchors, batch.sizes, self.fixed_shapes)
        del levels  # the table has a copy, and the step's peak is still to come
        rpn_losses = self.rpn.losses(table, anchors, targets)
        del table
        rois = self.box_head.sample(proposals, valid, targets)
        leading = TrainingRois(*(x[:, : self.settings.mask_slots] for x in rois))
        return {
            **rpn_losses,
            **self.box_head.losses(features, rois, targets),
            "mask": self.mask_head.loss(features, leading, targets, self.fixed_shapes),
        }

    @torch.no_grad()
    def predict(self, batch: DetectionBatch) -> Detections:
        settings = self.settings
        levels = self.pyramid(self.backbone(batch.images, batch.sizes), self.fixed_shapes)
        packed = self._pools_with_kernel
        table = pack_levels(levels[:-1]) if packed else feature_table(levels, self.fixed_shapes)
        anchors = anchors_for(settings.anchors, batch.images.shape[2:], levels)
        proposals, valid = self.rpn.propose(levels, anchors, batch.sizes, self.fixed_shapes)
        candidates = self.box_head.candidates(
            table, proposals, valid, batch.sizes, settings.score_threshold
        )
        found = best_detections(
            candidates, settings.nms_iou, settings.max_detections, self.fixed_shapes
        )
        return found._replace(masks=self.mask_head.predict(table, found, self.fixed_shapes))

    def prepare_for_export(self, fixed_shapes: bool) -> None:
        """Without `fixed_shapes`, the mask head runs on the detections alone, not on each slot."""
        super().prepare_for_export(fixed_shapes)
        self.fixed_shapes = fixed_shapes

    def stages(self) -> list[list[nn.Parameter]]:
        return self.backbone.stages()

    def class_layers(self) -> dict[str, ClassRows]:
        return {
            "box_head.classes": ClassRows(leading=1),
            "box_head.deltas": ClassRows(leading=1, width=4),
            "mask_head.classes": ClassRows(),
        }
