"""RetinaNet (Lin et al., 2017) on padded batches.

The defaults are torchvision's, but for COCO's 100 detections an image in place of its 300.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal, Self

import torch
from torch import Tensor, nn

from anydet.base.bounds import at_least, between, fraction, positive
from anydet.models.anchor_based import AnchorDetector, AnchorDetectorSettings
from anydet.models.base import ClassRows, ModelContext
from anydet.models.parts.losses import BoxLossSettings
from anydet.models.parts.registry import Part, PartSettings, check_shape
from anydet.models.registry import register_model
from anydet.ops.anchors import AnchorSettings
from anydet.ops.boxes import clip_boxes, decode_boxes
from anydet.ops.counts import global_count
from anydet.ops.heads import by_anchor, outputs_at
from anydet.ops.install import has_static_heads
from anydet.ops.mirroring import with_mirror_images
from anydet.ops.slots import take, zero_padding
from anydet.structures import DetectionBatch, Detections, Targets
from anydet_runtime.errors import UserError

_PRIOR = 0.01  # every class's first score, so that the background does not swamp the first steps
_CANDIDATES_PER_OBJECT = 10  # many anchors fire on one object


@dataclass(frozen=True)
class RetinaNetSettings(AnchorDetectorSettings):
    """The keys of `model=retinanet`."""

    architecture: str = "retinanet"
    anchors: AnchorSettings = AnchorSettings(scales_per_octave=3)
    class_loss: PartSettings = PartSettings("focal")
    box_loss: BoxLossSettings = BoxLossSettings(kind="l1")
    min_level: int = between(2, 5, 3)
    max_level: int = between(5, 8, 7)
    extra_levels_from: Literal["pyramid", "backbone"] = "pyramid"
    dense_head: PartSettings = PartSettings("tower")
    tower_convs: int = between(0, 64, 4)
    head_norm: Literal["group"] | None = None  # levels share the towers, but not their statistics
    negative_iou: float = fraction(0.4)
    positive_iou: float = fraction(0.5)
    focal_alpha: float = fraction(0.25)
    focal_gamma: float = at_least(0, 2.0)
    loss_normalizer: Literal["image", "batch", "running"] = "image"
    test_candidates: int = positive(1000)  # per level, before NMS

    def check(self) -> None:
        if not 0 < self.negative_iou <= self.positive_iou:
            raise UserError("model.negative_iou must be above 0 and at most model.positive_iou.")
        if self.class_loss.kind == "cross_entropy":
            raise UserError(
                "model.class_loss.kind=cross_entropy needs a logit for the background, which only "
                "the R-CNNs have. Use focal, or your own loss of sigmoids."
            )

    @property
    def capacity(self) -> int:
        return self.test_candidates // _CANDIDATES_PER_OBJECT

    def with_capacity(self, objects: int) -> Self:
        candidates = max(self.test_candidates, _CANDIDATES_PER_OBJECT * objects)
        return replace(self, test_candidates=candidates)


@register_model("retinanet")
class RetinaNet(AnchorDetector):
    """A one-stage detector that scores every anchor, trained with the focal loss."""

    settings_class = RetinaNetSettings
    settings: RetinaNetSettings
    running_positives: Tensor

    def __init__(self, settings: RetinaNetSettings, context: ModelContext) -> None:
        levels = range(settings.min_level, settings.max_level + 1)
        super().__init__(settings, context, levels, settings.extra_levels_from)
        self.classes = context.classes
        head, channels = Part("dense_head", settings.dense_head), settings.channels
        offered = {"norm": settings.head_norm, "tower_convs": settings.tower_convs}
        per_cell, prior = settings.anchors.per_cell, math.log(_PRIOR / (1 - _PRIOR))
        self.class_head: nn.Module = head(channels, per_cell * self.classes, prior, **offered)
        self.box_head: nn.Module = head(channels, per_cell * 4, 0.0, **offered)
        if settings.loss_normalizer == "running":
            self.register_buffer("running_positives", torch.tensor(100.0))

    def forward(self, batch: DetectionBatch) -> dict[str, Tensor]:
        assert batch.targets is not None
        levels = self.features(batch)
        return self.losses(levels, self.anchors(batch, levels)[None], batch.targets)

    @torch.no_grad()
    def predict(self, batch: DetectionBatch) -> Detections:
        if self.settings.test_flip:
            batch = with_mirror_images(batch)
        levels = self.features(batch)
        candidates = self.candidates(levels, self.anchors(batch, levels), batch.sizes)
        return self.suppress(candidates, batch.sizes)

    def losses(self, levels: list[Tensor], anchors: Tensor, targets: Targets) -> dict[str, Tensor]:
        """The class loss of all `anchors` [1, A, 4], and the box loss of the positive ones."""
        own = self.settings
        thresholds = {"negative_iou": own.negative_iou, "positive_iou": own.positive_iou}
        matches = self.matcher(anchors, targets, **thresholds, keep_best=True)
        logits = torch.cat([self.classify(level) for level in levels], 1)
        labels = torch.where(matches.positive, take(targets.labels, matches.objects), -1)
        classes = self.class_loss(
            logits, labels, focal_alpha=own.focal_alpha, focal_gamma=own.focal_gamma
        )
        classes = zero_padding(classes, matches.positive | matches.negative)
        # Last, so that the backward pass frees the box tower before it makes the logits' gradient.
        deltas = outputs_at(levels, self.box_head, matches.positive, self.fixed_shapes)
        objects = take(targets.boxes, matches.objects)
        boxes = self.box_loss(deltas, anchors, objects, matches.positive)
        normalizer = self.normalizer(matches.positive)
        return {
            "class": (classes.sum(1) / normalizer).sum(),
            "box": (boxes.sum(1) / normalizer).sum(),
        }

    def normalizer(self, positives: Tensor) -> Tensor:
        """What each image's loss is divided by, given which anchors are positive, [B, A]."""
        if self.settings.loss_normalizer == "image":
            return positives.sum(1).clamp(min=1) * len(positives)
        total = global_count(positives)
        if self.settings.loss_normalizer == "batch":
            return total
        return self.running_positives.lerp_(total, 0.1).clone()

    def candidates(self, levels: list[Tensor], anchors: Tensor, sizes: Tensor) -> Detections:
        """The best pairs of an anchor and a class on each level, for `anchors` [A, 4]."""
        own, per_level, start = self.settings, [], 0
        for level in levels:
            logits = self.classify(level).float()
            count, classes = logits.shape[1:]
            top, indices = logits.flatten(1).topk(min(own.test_candidates, count * classes))
            slots = indices // classes
            deltas = take(by_anchor(self.box_head(level), 4), slots)
            decoded = decode_boxes(deltas, anchors[start + slots])
            per_level.append((decoded, top.sigmoid(), indices % classes))
            start += count
        boxes, scores, labels = (torch.cat(field, 1) for field in zip(*per_level, strict=True))
        valid = scores > own.score_threshold
        return Detections(clip_boxes(boxes, sizes), scores=scores, labels=labels, valid=valid)

    def classify(self, level: Tensor) -> Tensor:
        """[B, C, h, w] -> logits [B, the level's anchors, K]."""
        logits, outputs = self.class_head(level), self.settings.anchors.per_cell * self.classes
        check_shape("dense_head", "a map", logits, (level.shape[0], outputs, *level.shape[2:]))
        return by_anchor(logits, self.classes)

    def compiled_parts(self) -> list[nn.Module]:
        return [self] if has_static_heads(self) else [self.backbone, self.pyramid]

    def class_layers(self) -> dict[str, ClassRows]:
        rows = ClassRows(blocks=self.settings.anchors.per_cell)
        return self._those_present({"class_head.output": rows})
