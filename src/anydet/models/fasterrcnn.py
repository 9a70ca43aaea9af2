"""Faster R-CNN (Ren et al., 2015) on padded batches. The defaults are torchvision's."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple, Self

import torch
from torch import Tensor, nn

from anydet.models.anchor_based import AnchorDetector, AnchorDetectorSettings
from anydet.models.base import ClassRows, ModelContext, ModelSettings
from anydet.models.heads.box_head import BoxHeadSettings
from anydet.models.heads.regions import Regions
from anydet.models.heads.rpn import Rpn, RpnSettings
from anydet.models.layers.norms import Norm, suitable_norm
from anydet.models.parts.assignment import Sampler
from anydet.models.parts.registry import Part, PartSettings, check_shape
from anydet.models.registry import register_model
from anydet.ops.boxes import clip_boxes, decode_boxes, has_sides, pairwise_iou
from anydet.ops.counts import global_count
from anydet.ops.feature_table import FeatureTable, feature_table
from anydet.ops.heads import roi_by_roi
from anydet.ops.install import has_static_heads
from anydet.ops.mirroring import with_mirror_images
from anydet.ops.nms import best_detections
from anydet.ops.slots import occupied_slots, take, zero_padding
from anydet.structures import DetectionBatch, Detections, Targets
from anydet_runtime.errors import UserError

_DELTA_WEIGHTS = (10.0, 10.0, 5.0, 5.0)
_FIRST_PASS_THRESHOLD = 0.05
_PROPOSALS_PER_OBJECT, _CANDIDATES_PER_OBJECT = 4, 6  # with fewer, objects crowd each other out


@dataclass(frozen=True)
class FasterRcnnSettings(AnchorDetectorSettings):
    """The keys of `model=fasterrcnn`."""

    architecture: str = "fasterrcnn"
    head_norm: Literal["auto", "frozen", "batch", "sync", "group"] | None = None
    aligned_rois: bool = False
    sampler: PartSettings = PartSettings("balanced")
    rpn: RpnSettings = RpnSettings()
    box_head: BoxHeadSettings = BoxHeadSettings()

    def check(self) -> None:
        if self.class_loss.kind == "focal":
            raise UserError(
                "model.class_loss.kind=focal is RetinaNet's loss of sigmoids, and an R-CNN has a "
                "softmax. Use cross_entropy, or your own loss of a softmax."
            )

    @property
    def norm(self) -> Norm | None:
        """That of the neck and the heads. An unsettled `auto` is taken as for a small batch."""
        return suitable_norm(bool(self.weights), 1) if self.head_norm == "auto" else self.head_norm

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


class TrainingRois(NamedTuple):
    """The sampled RoIs of a step. Positives come first."""

    boxes: Tensor  # [B, R, 4]
    objects: Tensor  # [B, R] int64, the slot of the matched object
    positive: Tensor  # [B, R] bool
    valid: Tensor  # [B, R] bool

    def first(self, count: int) -> "TrainingRois":
        """The leading slots, for a branch that learns from positives alone."""
        return TrainingRois(*(field[:, :count] for field in self))


@register_model("fasterrcnn")
class FasterRcnn(AnchorDetector):
    """A two-stage detector: an RPN proposes regions, and a head classifies and refines them.

    A further branch on the regions extends `roi_losses` and `detect`, as Mask R-CNN's does.
    """

    settings_class = FasterRcnnSettings
    settings: FasterRcnnSettings

    def __init__(self, settings: FasterRcnnSettings, context: ModelContext) -> None:
        super().__init__(settings, context, range(2, 7), "subsampling", settings.norm)
        self.classes = context.classes
        self.sampler = Sampler(settings.sampler)
        parts = self.matcher, self.sampler, self.box_loss
        self.rpn = Rpn(settings.channels, settings.anchors.per_cell, settings.rpn, *parts)
        head = Part("box_head", settings.box_head)
        self.box_head: nn.Module = head(settings.channels, context.classes, norm=settings.norm)

    def forward(self, batch: DetectionBatch) -> dict[str, Tensor]:
        targets = batch.targets
        assert targets is not None
        levels = self.features(batch)
        features, anchors = feature_table(levels), self.anchors(batch, levels)
        proposals, valid = self.rpn(levels, anchors, batch.sizes, self.fixed_shapes)
        del levels  # the table has a copy, and the step's peak is still to come
        rpn_losses = self.rpn.losses(features, anchors, targets)
        rois = self.sample_rois(proposals, valid, targets)
        return rpn_losses | self.roi_losses(features, rois, targets)

    @torch.no_grad()
    def predict(self, batch: DetectionBatch) -> Detections:
        if self.settings.test_flip:
            batch = with_mirror_images(batch)
        levels = self.features(batch)
        features, anchors = feature_table(levels), self.anchors(batch, levels)
        proposals, valid = self.rpn(levels, anchors, batch.sizes, self.fixed_shapes)
        return self.detect(features, proposals, valid, batch.sizes)

    def sample_rois(self, proposals: Tensor, valid: Tensor, targets: Targets) -> TrainingRois:
        """Draw from `proposals` [B, N, 4] and the objects, which give early steps positives."""
        own, iou = self.settings.box_head, self.settings.box_head.positive_iou
        boxes = torch.cat((proposals, targets.boxes), 1)
        valid = torch.cat((valid, targets.valid), 1)
        found = self.matcher(boxes, targets, negative_iou=iou, positive_iou=iou, keep_best=False)
        matches = found._replace(positive=found.positive & valid, negative=found.negative & valid)
        indices, positive, valid = self.sampler(
            matches, targets, candidates=boxes, count=own.samples, max_positive=own.max_positive
        )
        return TrainingRois(take(boxes, indices), take(matches.objects, indices), positive, valid)

    def roi_losses(
        self, features: FeatureTable, rois: TrainingRois, targets: Targets
    ) -> dict[str, Tensor]:
        """The second stage's named losses."""
        logits, deltas = self.classify(features, rois.boxes, rois.valid)
        labels = (take(targets.labels, rois.objects) + 1) * rois.positive
        deltas = take(deltas.flatten(0, 1), labels.view(-1, 1)).view_as(rois.boxes)
        objects = take(targets.boxes, rois.objects)
        boxes = self.box_loss(deltas, rois.boxes, objects, rois.positive, _DELTA_WEIGHTS)
        classes = self.class_loss(logits, labels)
        if self.settings.box_head.iou_aware:
            refined = decode_boxes(deltas.detach(), rois.boxes, _DELTA_WEIGHTS)
            iou = pairwise_iou(refined.view(-1, 1, 4), objects.view(-1, 1, 4)).view_as(classes)
            as_background = self.class_loss(logits, torch.zeros_like(labels))
            classes = torch.lerp(as_background, classes, iou.nan_to_num())
        count = global_count(rois.valid)
        return {
            "class": zero_padding(classes, rois.valid).sum() / count,
            "box": boxes.sum() / count,
        }

    def detect(
        self, features: FeatureTable, proposals: Tensor, valid: Tensor, sizes: Tensor
    ) -> Detections:
        """The second stage's detections, from `proposals` [B, R, 4] and their `valid` [B, R]."""
        own = self.settings
        if own.box_head.second_pass:
            # A score can rise in the second pass, so a high threshold does not apply yet.
            threshold = min(own.score_threshold, _FIRST_PASS_THRESHOLD)
            first = self.candidates(features, proposals, valid, sizes, threshold)
            half = (valid.shape[1] + 1) // 2
            best = best_detections(first, own.rpn.nms_iou, half, self.fixed_shapes)
            proposals, valid = best.boxes, best.valid
        candidates = self.candidates(features, proposals, valid, sizes, own.score_threshold)
        return self.suppress(candidates, sizes)

    def candidates(
        self, features: FeatureTable, rois: Tensor, valid: Tensor, sizes: Tensor, threshold: float
    ) -> Detections:
        """A box for each likely class of `rois` [B, R, 4], valid if it scores above `threshold`."""
        logits, deltas = self.classify(features, rois, valid)
        # Scores sum to 1, so fewer than 1 / threshold classes of a RoI can pass.
        per_roi = min(self.classes, int(1 / max(threshold, 1e-6)))
        scores, labels = logits.softmax(-1)[..., 1:].topk(per_roi)
        deltas = deltas.gather(2, (labels + 1)[..., None].expand(-1, -1, -1, 4))
        boxes = decode_boxes(deltas, rois[:, :, None], _DELTA_WEIGHTS).flatten(1, 2)
        boxes = clip_boxes(boxes, sizes)
        valid = (valid[..., None] & (scores > threshold)).flatten(1) & has_sides(boxes, 1e-2)
        return Detections(boxes, scores=scores.flatten(1), labels=labels.flatten(1), valid=valid)

    def classify(self, features: FeatureTable, rois: Tensor, valid: Tensor) -> tuple[Tensor, ...]:
        """`rois` [B, R, 4] and `valid` [B, R] -> logits [B, R, K + 1], deltas [B, R, K + 1, 4]."""
        return roi_by_roi(rois, valid, partial(self._box_outputs, features))

    def _box_outputs(
        self, features: FeatureTable, rois: Tensor, valid: Tensor
    ) -> tuple[Tensor, Tensor]:
        slots, columns = torch.arange(valid.numel(), device=rois.device), self.classes + 1
        flat = rois.flatten(0, 1), valid.flatten(), slots // valid.shape[1], slots
        logits, deltas = self.box_head(Regions(features, *flat, self.settings.aligned_rois))
        check_shape("box_head", "logits, the background's first,", logits, (valid.numel(), columns))
        check_shape("box_head", "deltas", deltas, (valid.numel(), 4 * columns))
        return logits.float().reshape(*valid.shape, -1), deltas.reshape(*valid.shape, -1, 4)

    def occupied_regions(self, features: FeatureTable, boxes: Tensor, wanted: Tensor) -> Regions:
        """The regions of the `boxes` [B, N, 4] that are `wanted` [B, N], and few others."""
        slots = occupied_slots(wanted, self.fixed_shapes, training=self.training)
        flat = boxes.flatten(0, 1)[slots], wanted.flatten()[slots], slots // wanted.shape[1], slots
        return Regions(features, *flat, self.settings.aligned_rois)

    def compiled_parts(self) -> list[nn.Module]:
        return list(self.children()) if has_static_heads(self) else [self.backbone, self.pyramid]

    def class_layers(self) -> dict[str, ClassRows]:
        classes, deltas = ClassRows(leading=1), ClassRows(leading=1, width=4)
        return self._those_present({"box_head.classes": classes, "box_head.deltas": deltas})
