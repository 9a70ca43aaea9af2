"""The region proposal network.

The head runs over every cell without gradients, to rank the anchors. Only the sampled anchors
have a loss, so it runs again with gradients on just their neighbourhoods.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from anydet.base.bounds import Settings, between, fraction, positive
from anydet.models.parts.assignment import Matcher, Sampler
from anydet.models.parts.losses import BoxLoss
from anydet.ops.boxes import clip_boxes, decode_boxes, has_sides
from anydet.ops.counts import global_count
from anydet.ops.feature_table import FeatureTable, neighbourhoods
from anydet.ops.heads import by_anchor
from anydet.ops.layers import unpadded_conv
from anydet.ops.nms import nms
from anydet.ops.ranking import stable_top
from anydet.ops.slots import take, zero_padding
from anydet.structures import Targets
from anydet_runtime.errors import UserError


@dataclass(frozen=True)
class RpnSettings(Settings):
    """The `model.rpn.*` keys."""

    convs: int = between(1, 64, 1)
    negative_iou: float = fraction(0.3)
    positive_iou: float = fraction(0.7)
    samples: int = between(1, 1_000_000, 256)
    positive_fraction: float = fraction(0.5)
    nms_iou: float = fraction(0.7)
    train_candidates: int = positive(2000)  # per level, before NMS
    train_proposals: int = positive(2000)  # per image, after NMS
    test_candidates: int = positive(1000)
    test_proposals: int = positive(1000)

    def check(self) -> None:
        if not 0 < self.negative_iou <= self.positive_iou:
            raise UserError("model.rpn.negative_iou must be above 0 and at most positive_iou.")


class Rpn(nn.Module):
    """Scores and moves anchors, and proposes the best as RoIs."""

    def __init__(
        self,
        channels: int,
        anchors_per_cell: int,
        settings: RpnSettings,
        matcher: Matcher,
        sampler: Sampler,
        box_loss: BoxLoss,
    ) -> None:
        super().__init__()
        self.settings = settings
        self.matcher, self.sampler, self.box_loss = matcher, sampler, box_loss
        self.anchors_per_cell = anchors_per_cell
        self.convs = nn.ModuleList(
            nn.Conv2d(channels, channels, 3, padding=1) for _ in range(settings.convs)
        )
        self.objectness = nn.Conv2d(channels, anchors_per_cell, 1)
        self.deltas = nn.Conv2d(channels, 4 * anchors_per_cell, 1)
        for name, parameter in self.named_parameters():
            nn.init.normal_(parameter, std=0.0 if name.endswith("bias") else 0.01)

    def _predict(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """[N, C, h, w] -> logits [N, anchors] and deltas [N, anchors, 4]."""
        logits = self.objectness(hidden).permute(0, 2, 3, 1).flatten(1)
        return logits.float(), by_anchor(self.deltas(hidden), 4)

    def _best(self, logits: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """The top of `logits` [B, N]. At test time, ties must break as they do in an export."""
        count = min(count, logits.shape[1])
        return logits.topk(count) if self.training else stable_top(logits, count)

    @torch.no_grad()
    def forward(
        self, levels: list[Tensor], anchors: Tensor, sizes: Tensor, fixed_shapes: bool
    ) -> tuple[Tensor, Tensor]:
        """Return proposals [B, R, 4], best first, and their validity [B, R]."""
        settings = self.settings
        per_level = settings.train_candidates if self.training else settings.test_candidates
        per_image = settings.train_proposals if self.training else settings.test_proposals
        per_level = min(per_level, levels[0].shape[2] * levels[0].shape[3] * self.anchors_per_cell)
        level_boxes, level_logits, start = [], [], 0
        for hidden in levels:
            for conv in self.convs:
                hidden = conv(hidden).relu_()
            logits, deltas = self._predict(hidden)
            top, indices = self._best(logits, per_level)
            decoded = decode_boxes(take(deltas, indices), anchors[start + indices])
            missing = per_level - top.shape[1]
            level_boxes.append(functional.pad(decoded, (0, 0, 0, missing)))
            level_logits.append(functional.pad(top, (0, missing)))
            start += logits.shape[1]
        boxes = clip_boxes(torch.cat(level_boxes, 1), sizes)
        rows = boxes.view(-1, per_level, 4)  # one row per image and level
        kept = nms(rows, has_sides(rows, 1e-3), settings.nms_iou, fixed_shapes)
        kept = kept.view(len(boxes), -1)
        logits = torch.cat(level_logits, 1).masked_fill(~kept, -torch.inf)
        _, best = self._best(logits, per_image)
        valid = take(kept, best)
        return zero_padding(take(boxes, best), valid), valid

    def _predict_at(self, table: FeatureTable, indices: Tensor) -> tuple[Tensor, Tensor]:
        """Logits [B, n] and deltas [B, n, 4] of the anchors `indices` [B, n], with gradients."""
        hidden, inside = neighbourhoods(table, indices // self.anchors_per_cell, len(self.convs))
        torch.clear_autocast_cache()  # it may hold casts without gradients, made by `forward`
        for conv in self.convs:
            assert isinstance(conv, nn.Conv2d)
            inside = inside[:, :, 1:-1, 1:-1]  # the dense pass pads each layer with zeros
            hidden = unpadded_conv(hidden, conv).relu() * inside
        logits, deltas = self._predict(hidden)
        within_cell = (indices % self.anchors_per_cell).view(-1, 1)
        logits, deltas = take(logits, within_cell), take(deltas, within_cell)
        return logits.view(indices.shape), deltas.view(*indices.shape, 4)

    def losses(self, table: FeatureTable, anchors: Tensor, targets: Targets) -> dict[str, Tensor]:
        """The objectness loss and the box loss, on a sample of `anchors` [A, 4]."""
        own, candidates = self.settings, anchors.expand(len(targets.valid), -1, -1)
        thresholds = {"negative_iou": own.negative_iou, "positive_iou": own.positive_iou}
        matches = self.matcher(anchors[None], targets, **thresholds, keep_best=True)
        max_positive = int(own.samples * own.positive_fraction)
        samples = self.sampler(
            matches, targets, candidates=candidates, count=own.samples, max_positive=max_positive
        )
        logits, deltas = self._predict_at(table, samples.indices)
        objects = take(targets.boxes, take(matches.objects, samples.indices))
        objectness = functional.binary_cross_entropy_with_logits(
            logits, samples.positive.float(), reduction="none"
        )
        references = anchors[samples.indices]
        boxes = self.box_loss(deltas, references, objects, samples.positive)
        count = global_count(samples.valid)
        return {
            "rpn_objectness": zero_padding(objectness, samples.valid).sum() / count,
            "rpn_box": boxes.sum() / count,
        }
