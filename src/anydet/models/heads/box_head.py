"""The second stage's classifier and box regressor. Its output 0 is the background."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from anydet.base.bounds import Settings, between, fraction
from anydet.models.layers.norms import ConvTower, Norm
from anydet.ops.boxes import clip_boxes, decode_boxes, has_sides, pairwise_iou
from anydet.ops.counts import global_count
from anydet.ops.feature_table import FeatureTable
from anydet.ops.heads import roi_by_roi
from anydet.ops.losses import BoxLossSettings, box_loss
from anydet.ops.matching import match_boxes
from anydet.ops.roi_align import roi_align
from anydet.ops.sampling import sample_balanced
from anydet.ops.slots import take, zero_padding
from anydet.structures import Detections, Targets

BINS = 7
_DELTA_WEIGHTS = (10.0, 10.0, 5.0, 5.0)


@dataclass(frozen=True)
class BoxHeadSettings(Settings):
    """The `model.box_head.*` keys."""

    convs: int = between(0, 64, 0)
    hidden_layers: int = between(1, 64, 2)
    hidden_width: int = between(1, 65_536, 1024)
    positive_iou: float = between(0.01, 1, 0.5)
    samples: int = between(1, 1_000_000, 512)
    positive_fraction: float = fraction(0.25)
    iou_aware: bool = False  # a score is trained towards its box's IoU, and not towards 1
    second_pass: bool = False  # in prediction, the best refined boxes go through the head again

    @property
    def max_positive(self) -> int:
        """The most positive RoIs that are sampled for an image."""
        return max(1, int(self.samples * self.positive_fraction))


class TrainingRois(NamedTuple):
    """The sampled RoIs of a step. Positives come first."""

    boxes: Tensor  # [B, R, 4]
    objects: Tensor  # [B, R] int64, the slot of the matched object
    positive: Tensor  # [B, R] bool
    valid: Tensor  # [B, R] bool


class BoxHead(nn.Module):
    """Classifies RoIs, and refines their boxes."""

    def __init__(
        self,
        channels: int,
        classes: int,
        settings: BoxHeadSettings,
        loss: BoxLossSettings,
        norm: Norm | None,
        aligned: bool,
    ) -> None:
        super().__init__()
        self.settings = settings
        self.loss_settings = loss
        self.aligned = aligned
        self.tower = ConvTower(channels, settings.convs, norm)
        width = settings.hidden_width
        self.hidden = nn.ModuleList(
            nn.Linear(width if n else BINS * BINS * channels, width)
            for n in range(settings.hidden_layers)
        )
        self.classes = nn.Linear(width, classes + 1)
        self.deltas = nn.Linear(width, 4 * (classes + 1))
        for layer, std in ((self.classes, 0.01), (self.deltas, 0.001)):
            nn.init.normal_(layer.weight, std=std)
            nn.init.zeros_(layer.bias)

    def forward(self, table: FeatureTable, rois: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        """`rois` [B, R, 4] and `valid` [B, R] -> logits [B, R, K + 1], deltas [B, R, K + 1, 4]."""
        logits, deltas = roi_by_roi(rois, valid, partial(self._outputs, table))
        return logits, deltas

    def _outputs(self, table: FeatureTable, rois: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        batch, count = valid.shape
        images = torch.arange(batch * count, device=rois.device) // count
        x = roi_align(table, rois.flatten(0, 1), images, BINS, self.aligned)
        # Flattening in memory order spares a transposed copy in each direction.
        x = self.tower(x, valid.flatten()).permute(0, 2, 3, 1).flatten(1)
        for layer in self.hidden:
            x = layer(x).relu_()
        logits = self.classes(x).float().view(batch, count, -1)
        return logits, self.deltas(x).view(batch, count, -1, 4)

    def sample(self, proposals: Tensor, valid: Tensor, targets: Targets) -> TrainingRois:
        """Draw from `proposals` [B, N, 4] and the objects, which give early steps positives."""
        settings = self.settings
        boxes = torch.cat((proposals, targets.boxes), 1)
        valid = torch.cat((valid, targets.valid), 1)
        iou = settings.positive_iou
        matches = match_boxes(targets.boxes, targets.valid, boxes, iou, iou, keep_best=False)
        samples = sample_balanced(
            matches.positive & valid,
            matches.negative & valid,
            targets.seeds,
            settings.samples,
            settings.max_positive,
        )
        objects = take(matches.objects, samples.indices)
        return TrainingRois(take(boxes, samples.indices), objects, samples.positive, samples.valid)

    def losses(
        self, table: FeatureTable, rois: TrainingRois, targets: Targets
    ) -> dict[str, Tensor]:
        """The class loss and the box loss of the sampled RoIs."""
        logits, deltas = self(table, rois.boxes, rois.valid)
        outputs = (take(targets.labels, rois.objects) + 1) * rois.positive
        deltas = take(deltas.flatten(0, 1), outputs.view(-1, 1)).view_as(rois.boxes)
        objects = take(targets.boxes, rois.objects)
        boxes = box_loss(
            deltas, rois.boxes, objects, rois.positive, self.loss_settings, _DELTA_WEIGHTS
        )
        cross_entropy = partial(functional.cross_entropy, logits.flatten(0, 1), reduction="none")
        classes = cross_entropy(outputs.flatten())
        if self.settings.iou_aware:
            refined = decode_boxes(deltas.detach(), rois.boxes, _DELTA_WEIGHTS)
            iou = pairwise_iou(refined.view(-1, 1, 4), objects.view(-1, 1, 4)).flatten()
            as_background = cross_entropy(torch.zeros_like(outputs.flatten()))
            classes = torch.lerp(as_background, classes, iou.nan_to_num())
        count = global_count(rois.valid)
        return {
            "class": zero_padding(classes, rois.valid.flatten()).sum() / count,
            "box": boxes.sum() / count,
        }

    def candidates(
        self, table: FeatureTable, rois: Tensor, valid: Tensor, sizes: Tensor, threshold: float
    ) -> Detections:
        """Score `rois` [B, R, 4]; a candidate is valid if its score is above `threshold`."""
        logits, deltas = self(table, rois, valid)
        scores = logits.softmax(-1)[..., 1:]
        # Scores sum to 1, so fewer than 1 / threshold classes of a RoI can pass.
        per_roi = min(scores.shape[-1], int(1 / max(threshold, 1e-6)))
        scores, labels = scores.topk(per_roi)
        deltas = deltas.gather(2, (labels + 1)[..., None].expand(-1, -1, -1, 4))
        boxes = decode_boxes(deltas, rois[:, :, None], _DELTA_WEIGHTS).flatten(1, 2)
        boxes = clip_boxes(boxes, sizes)
        valid = (valid[..., None] & (scores > threshold)).flatten(1) & has_sides(boxes, 1e-2)
        return Detections(boxes, scores.flatten(1), labels.flatten(1), valid)
