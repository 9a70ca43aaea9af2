"""The mask branch. It computes one class per RoI, on the occupied slots."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from anydet.base.bounds import Settings, between, positive
from anydet.models.heads.box_head import TrainingRois
from anydet.models.layers.norms import ConvBlock, ConvTower, Norm
from anydet.ops.counts import global_count
from anydet.ops.feature_table import FeatureTable
from anydet.ops.heads import upsampled_logits
from anydet.ops.mask_targets import crop_mask_targets
from anydet.ops.roi_align import roi_align
from anydet.ops.slots import occupied_slots, take, zero_padding
from anydet.structures import Detections, Targets

_BINS = 14
_SIDE = 2 * _BINS
_RANDOM_SHARE = 0.3  # of the usual initial weights, beside the identity


@dataclass(frozen=True)
class MaskHeadSettings(Settings):
    """The `model.mask_head.*` keys."""

    convs: int = between(0, 64, 4)
    samples: int | None = positive(None)  # an image's RoIs in training; by default every positive
    identity_init: bool = False  # its layers start near the identity, which suits short runs


class MaskHead(nn.Module):
    """Predicts a mask inside each RoI."""

    def __init__(
        self,
        channels: int,
        classes: int,
        settings: MaskHeadSettings,
        norm: Norm | None,
        aligned: bool,
    ) -> None:
        super().__init__()
        self.aligned = aligned
        self.tower = ConvTower(channels, settings.convs, norm)
        self.upsample = nn.ConvTranspose2d(channels, channels, 2, stride=2)
        self.classes = nn.Linear(channels, classes)
        nn.init.kaiming_normal_(self.upsample.weight, mode="fan_out", nonlinearity="relu")
        nn.init.normal_(self.classes.weight, std=0.001)
        nn.init.zeros_(self.classes.bias)
        if settings.identity_init:
            self._start_near_identity()

    @torch.no_grad()
    def _start_near_identity(self) -> None:
        """Let the RoI's features reach the logits from the first step.

        Random layers blur them, and an output layer near zero passes back almost no gradient. That
        costs the first hundred steps or so.
        """
        for block in self.tower:
            assert isinstance(block, ConvBlock)
            weight = block.conv.weight
            weight.mul_(_RANDOM_SHARE).add_(nn.init.dirac_(torch.empty_like(weight)))
        channels = self.classes.in_features
        self.upsample.weight.mul_(_RANDOM_SHARE).add_(torch.eye(channels)[:, :, None, None])
        nn.init.normal_(self.classes.weight, std=0.5 / channels**0.5)

    def forward(
        self, table: FeatureTable, rois: Tensor, images: Tensor, labels: Tensor, valid: Tensor
    ) -> Tensor:
        """`rois` [R, 4] with their `images`, `labels` and `valid`, all [R] -> logits [R, M, M]."""
        x = self.tower(roi_align(table, rois, images, _BINS, self.aligned), valid)
        logits = upsampled_logits(x, self.upsample, self.classes.weight, labels)
        return logits.float() + self.classes.bias.gather(0, labels)[:, None, None]

    def loss(
        self, table: FeatureTable, rois: TrainingRois, targets: Targets, fixed_shapes: bool
    ) -> Tensor:
        """The cross-entropy of the masks of the positive RoIs."""
        assert targets.masks is not None and targets.has_mask is not None
        wanted = rois.positive & take(targets.has_mask, rois.objects)
        slots = occupied_slots(wanted, fixed_shapes, training=True)
        images = slots // wanted.shape[1]
        boxes, objects, valid = (x.flatten(0, 1)[slots] for x in (rois.boxes, rois.objects, wanted))
        logits = self(table, boxes, images, targets.labels[images, objects], valid)
        patches, spans = targets.masks[images, objects], targets.boxes[images, objects]
        truth = zero_padding(crop_mask_targets(patches, spans, boxes, _SIDE), valid)
        losses = functional.binary_cross_entropy_with_logits(logits, truth, reduction="none")
        return zero_padding(losses.mean((1, 2)), valid).sum() / global_count(valid)

    def predict(self, table: FeatureTable, found: Detections, fixed_shapes: bool) -> Tensor:
        """Return mask probabilities [B, D, M, M]."""
        batch, limit = found.valid.shape
        slots = occupied_slots(found.valid, fixed_shapes)
        boxes, labels, valid = (
            x.flatten(0, 1)[slots] for x in (found.boxes, found.labels, found.valid)
        )
        masks = zero_padding(self(table, boxes, slots // limit, labels, valid).sigmoid(), valid)
        places = slots[:, None, None].expand_as(masks)
        padded = masks.new_zeros(batch * limit, _SIDE, _SIDE).scatter(0, places, masks)
        return padded.view(batch, limit, _SIDE, _SIDE)
