"""RetinaNet (Lin et al., 2017) on padded batches.

The defaults are torchvision's, but for COCO's 100 detections an image in place of its 300.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal, Self

import torch
from torch import Tensor, nn

from anydet.base.bounds import at_least, between, fraction, positive
from anydet.models.anchor_based import AnchorDetectorSettings
from anydet.models.backbones.features import Backbone
from anydet.models.backbones.timm_model import TimmModel
from anydet.models.base import ClassRows, ModelContext
from anydet.models.layers.fpn import Fpn
from anydet.models.layers.norms import ConvTower, Norm
from anydet.models.registry import register_model
from anydet.ops.anchors import AnchorSettings, anchors_for
from anydet.ops.boxes import clip_boxes, decode_boxes
from anydet.ops.counts import global_count
from anydet.ops.heads import outputs_at
from anydet.ops.install import has_static_heads
from anydet.ops.layers import is_plainly
from anydet.ops.losses import BoxLossSettings, box_loss, focal_loss
from anydet.ops.matching import match_boxes
from anydet.ops.mirroring import with_mirror_images
from anydet.ops.slots import take, zero_padding
from anydet.structures import DetectionBatch, Detections
from anydet_runtime.errors import UserError

_PRIOR = 0.01  # every class's first score, so that the background does not swamp the first steps
_CANDIDATES_PER_OBJECT = 10  # many anchors fire on one object


@dataclass(frozen=True)
class RetinaNetSettings(AnchorDetectorSettings):
    """The keys of `model=retinanet`."""

    architecture: str = "retinanet"
    anchors: AnchorSettings = AnchorSettings(scales_per_octave=3)
    box_loss: BoxLossSettings = BoxLossSettings(kind="l1")
    min_level: int = between(2, 5, 3)
    max_level: int = between(5, 8, 7)
    extra_levels_from: Literal["pyramid", "backbone"] = "pyramid"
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

    @property
    def capacity(self) -> int:
        return self.test_candidates // _CANDIDATES_PER_OBJECT

    def with_capacity(self, objects: int) -> Self:
        candidates = max(self.test_candidates, _CANDIDATES_PER_OBJECT * objects)
        return replace(self, test_candidates=candidates)


class DenseHead(nn.Module):
    """A tower that predicts `width` values for each anchor of a level."""

    def __init__(
        self, channels: int, depth: int, norm: Norm | None, anchors: int, width: int, bias: float
    ) -> None:
        super().__init__()
        self.width = width
        self.tower = ConvTower(channels, depth, norm)
        self.output = nn.Conv2d(channels, anchors * width, 3, padding=1)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.normal_(module.weight, std=0.01)
        assert self.output.bias is not None
        nn.init.constant_(self.output.bias, bias)

    def forward(self, level: Tensor) -> Tensor:
        """[B, C, h, w] -> [B, the level's anchors, width]."""
        values = self.output(self.tower(level)).permute(0, 2, 3, 1)
        return values.reshape(len(level), -1, self.width)

    def stacked_layers(self) -> list[nn.Module]:
        """What `forward` runs, with ReLUs between. Empty if a subclass has changed that."""
        unchanged = type(self).forward is DenseHead.forward and is_plainly(self, type(self))
        if unchanged and is_plainly(self.tower, ConvTower):
            return [*self.tower.layers(), self.output]
        return []


@register_model("retinanet")
class RetinaNet(TimmModel):
    """A one-stage detector that scores every anchor, trained with the focal loss."""

    task = "boxes"
    finetuned_stages = 3
    settings_class = RetinaNetSettings
    settings: RetinaNetSettings
    running_positives: Tensor

    def __init__(self, settings: RetinaNetSettings, context: ModelContext) -> None:
        super().__init__(settings, context)
        classes, download = context.classes, context.download
        levels = range(settings.min_level, 6)
        self.backbone = Backbone(settings.backbone.name, download, settings.backbone_norm, levels)
        extra = (settings.max_level - 5, settings.extra_levels_from)
        self.pyramid = Fpn(self.backbone.channels, settings.channels, None, *extra)
        head = (
            settings.channels,
            settings.tower_convs,
            settings.head_norm,
            settings.anchors.per_cell,
        )
        self.class_head = DenseHead(*head, width=classes, bias=math.log(_PRIOR / (1 - _PRIOR)))
        self.box_head = DenseHead(*head, width=4, bias=0.0)
        if settings.loss_normalizer == "running":
            self.register_buffer("running_positives", torch.tensor(100.0))

    def _normalizer(self, positives: Tensor) -> Tensor:
        """What each image's loss is divided by, given which anchors are positive, [B, A]."""
        if self.settings.loss_normalizer == "image":
            return positives.sum(1).clamp(min=1) * len(positives)
        total = global_count(positives)
        if self.settings.loss_normalizer == "batch":
            return total
        return self.running_positives.lerp_(total, 0.1).clone()

    def forward(self, batch: DetectionBatch) -> dict[str, Tensor]:
        settings, targets = self.settings, batch.targets
        assert targets is not None
        levels = self.pyramid(self.backbone(batch.images, batch.sizes))
        anchors = anchors_for(settings.anchors, batch.images.shape[2:], levels)[None]
        thresholds = settings.negative_iou, settings.positive_iou
        matches = match_boxes(targets.boxes, targets.valid, anchors, *thresholds, keep_best=True)
        logits = torch.cat([self.class_head(level) for level in levels], 1)
        labels, objects = (take(x, matches.objects) for x in (targets.labels, targets.boxes))
        classes = focal_loss(
            logits, labels, matches.positive, settings.focal_alpha, settings.focal_gamma
        )
        classes = zero_padding(classes, matches.positive | matches.negative)
        # Last, so that the backward pass frees the box tower before it makes the logits' gradient.
        deltas = outputs_at(levels, self.box_head, matches.positive, self.fixed_shapes)
        boxes = box_loss(deltas, anchors, objects, matches.positive, settings.box_loss)
        normalizer = self._normalizer(matches.positive)
        return {
            "class": (classes.sum(1) / normalizer).sum(),
            "box": (boxes.sum(1) / normalizer).sum(),
        }

    @torch.no_grad()
    def predict(self, batch: DetectionBatch) -> Detections:
        settings = self.settings
        if settings.test_flip:
            batch = with_mirror_images(batch)
        levels = self.pyramid(self.backbone(batch.images, batch.sizes))
        anchors = anchors_for(settings.anchors, batch.images.shape[2:], levels)
        per_level, start = [], 0
        for level in levels:
            logits = self.class_head(level).float()
            count, classes = logits.shape[1:]
            top, indices = logits.flatten(1).topk(min(settings.test_candidates, count * classes))
            slots = indices // classes
            decoded = decode_boxes(take(self.box_head(level), slots), anchors[start + slots])
            per_level.append((decoded, top.sigmoid(), indices % classes))
            start += count
        boxes, scores, labels = (torch.cat(field, 1) for field in zip(*per_level, strict=True))
        boxes = clip_boxes(boxes, batch.sizes)
        candidates = Detections(boxes, scores, labels, scores > settings.score_threshold)
        return settings.detections_from(candidates, batch.sizes, self.fixed_shapes)

    def compiled_parts(self) -> list[nn.Module]:
        return [self] if has_static_heads(self) else [self.backbone, self.pyramid]

    def stages(self) -> list[list[nn.Parameter]]:
        return self.backbone.stages()

    def class_layers(self) -> dict[str, ClassRows]:
        return {"class_head.output": ClassRows(blocks=self.settings.anchors.per_cell)}
