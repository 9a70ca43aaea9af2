"""Faster R-CNN (Ren et al., 2015) on padded batches. The defaults are torchvision's."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import torch
from torch import Tensor, nn

from anydet.models.anchor_based import AnchorDetectorSettings
from anydet.models.backbones.features import Backbone
from anydet.models.backbones.timm_model import TimmModel
from anydet.models.base import ClassRows, ModelContext, ModelSettings
from anydet.models.heads.box_head import BoxHead, BoxHeadSettings, TrainingRois
from anydet.models.heads.rpn import Rpn, RpnSettings
from anydet.models.layers.fpn import Fpn
from anydet.models.layers.norms import Norm, suitable_norm
from anydet.models.registry import register_model
from anydet.ops.anchors import anchors_for
from anydet.ops.feature_table import FeatureTable, feature_table
from anydet.ops.install import has_static_heads
from anydet.ops.mirroring import with_mirror_images
from anydet.ops.nms import best_detections
from anydet.structures import DetectionBatch, Detections, Targets

_FIRST_PASS_THRESHOLD = 0.05
_PROPOSALS_PER_OBJECT, _CANDIDATES_PER_OBJECT = 4, 6  # with fewer, objects crowd each other out


@dataclass(frozen=True)
class FasterRcnnSettings(AnchorDetectorSettings):
    """The keys of `model=fasterrcnn`."""

    architecture: str = "fasterrcnn"
    head_norm: Literal["auto", "frozen", "batch", "sync", "group"] | None = None
    aligned_rois: bool = False
    rpn: RpnSettings = RpnSettings()
    box_head: BoxHeadSettings = BoxHeadSettings()

    @property
    def proposals(self) -> int:
        return self.rpn.test_proposals

    @property
    def capacity(self) -> int:
        by_candidates = self.rpn.test_candidates // _CANDIDATES_PER_OBJECT
        return min(self.rpn.test_proposals // _PROPOSALS_PER_OBJECT, by_candidates)

    def with_capacity(self, objects: int) -> Self:
        proposals = max(self.rpn.test_proposals, _PROPOSALS_PER_OBJECT * objects)
        candidates = max(self.rpn.test_candidates, _CANDIDATES_PER_OBJECT * objects)
        rpn = replace(self.rpn, test_proposals=proposals, test_candidates=candidates)
        return replace(self, rpn=rpn)

    def settled(self, batch_size: int, inherited: ModelSettings | None = None) -> Self:
        settled = super().settled(batch_size, inherited)
        if self.head_norm != "auto":
            return settled
        if isinstance(inherited, FasterRcnnSettings) and inherited.head_norm == "group":
            return replace(settled, head_norm="group")
        return replace(settled, head_norm=suitable_norm(bool(self.weights), batch_size))


@register_model("fasterrcnn")
class FasterRcnn(TimmModel):
    """A two-stage detector: an RPN proposes regions, and a head classifies and refines them."""

    task = "boxes"
    finetuned_stages = 3
    settings_class = FasterRcnnSettings
    settings: FasterRcnnSettings

    def __init__(self, settings: FasterRcnnSettings, context: ModelContext) -> None:
        super().__init__(settings, context)
        norm = settings.settled(batch_size=1).head_norm
        assert norm != "auto"
        channels = settings.channels
        self.backbone = Backbone(
            settings.backbone.name, context.download, settings.backbone_norm, levels=range(2, 6)
        )
        self.pyramid = Fpn(self.backbone.channels, channels, norm, 1, "subsampling")
        self.rpn = Rpn(channels, settings.anchors.per_cell, settings.rpn, settings.box_loss)
        self._build_roi_heads(context.classes, norm)

    def _build_roi_heads(self, classes: int, norm: Norm | None) -> None:
        own = self.settings
        self.box_head = BoxHead(
            own.channels, classes, own.box_head, own.box_loss, norm, own.aligned_rois
        )

    def forward(self, batch: DetectionBatch) -> dict[str, Tensor]:
        targets = batch.targets
        assert targets is not None
        levels = self.pyramid(self.backbone(batch.images, batch.sizes))
        table = feature_table(levels)
        anchors = anchors_for(self.settings.anchors, batch.images.shape[2:], levels)
        proposals, valid = self.rpn(levels, anchors, batch.sizes, self.fixed_shapes)
        del levels  # the table has a copy, and the step's peak is still to come
        rpn_losses = self.rpn.losses(table, anchors, targets)
        rois = self.box_head.sample(proposals, valid, targets)
        return rpn_losses | self._roi_losses(table, rois, targets)

    def _roi_losses(
        self, features: FeatureTable, rois: TrainingRois, targets: Targets
    ) -> dict[str, Tensor]:
        return self.box_head.losses(features, rois, targets)

    @torch.no_grad()
    def predict(self, batch: DetectionBatch) -> Detections:
        if self.settings.test_flip:
            batch = with_mirror_images(batch)
        levels = self.pyramid(self.backbone(batch.images, batch.sizes))
        features = feature_table(levels)
        anchors = anchors_for(self.settings.anchors, batch.images.shape[2:], levels)
        proposals, valid = self.rpn(levels, anchors, batch.sizes, self.fixed_shapes)
        return self._roi_detections(features, proposals, valid, batch.sizes)

    def _refined(
        self, features: FeatureTable, proposals: Tensor, valid: Tensor, sizes: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The box head's best boxes, as better proposals: [B, R, 4] and [B, R] -> half as many.

        A score can rise in the second pass, so a high `score_threshold` does not apply yet.
        """
        own = self.settings
        threshold = min(own.score_threshold, _FIRST_PASS_THRESHOLD)
        candidates = self.box_head.candidates(features, proposals, valid, sizes, threshold)
        count = (valid.shape[1] + 1) // 2
        best = best_detections(candidates, own.rpn.nms_iou, count, self.fixed_shapes)
        return best.boxes, best.valid

    def _roi_detections(
        self, features: FeatureTable, proposals: Tensor, valid: Tensor, sizes: Tensor
    ) -> Detections:
        own = self.settings
        if own.box_head.second_pass:
            proposals, valid = self._refined(features, proposals, valid, sizes)
        candidates = self.box_head.candidates(
            features, proposals, valid, sizes, own.score_threshold
        )
        return own.detections_from(candidates, sizes, self.fixed_shapes)

    def compiled_parts(self) -> list[nn.Module]:
        return list(self.children()) if has_static_heads(self) else [self.backbone, self.pyramid]

    def stages(self) -> list[list[nn.Parameter]]:
        return self.backbone.stages()

    def class_layers(self) -> dict[str, ClassRows]:
        return {
            "box_head.classes": ClassRows(leading=1),
            "box_head.deltas": ClassRows(leading=1, width=4),
        }
