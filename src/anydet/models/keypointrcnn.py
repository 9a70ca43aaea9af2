"""Keypoint R-CNN (He et al., 2017) on padded batches. The defaults are torchvision's."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from anydet.models.base import ModelContext
from anydet.models.fasterrcnn import FasterRcnn, FasterRcnnSettings, TrainingRois
from anydet.models.heads.keypoint_head import KeypointHeadSettings
from anydet.models.heads.regions import Regions
from anydet.models.parts.registry import Part, check_shape
from anydet.models.registry import register_model
from anydet.ops.counts import global_count
from anydet.ops.feature_table import FeatureTable
from anydet.ops.heat_maps import heat_map_losses, point_scores, points_in_rois
from anydet.ops.mirroring import in_both_views
from anydet.ops.peaks import peaks
from anydet.ops.slots import take, zero_padding
from anydet.structures import Detections, Targets
from anydet_runtime.errors import UserError


@dataclass(frozen=True)
class KeypointRcnnSettings(FasterRcnnSettings):
    """The keys of `model=keypointrcnn`."""

    architecture: str = "keypointrcnn"
    keypoint_head: KeypointHeadSettings = KeypointHeadSettings()

    @property
    def branch_slots(self) -> int:
        return min(self.box_head.max_positive, self.keypoint_head.samples or self.box_head.samples)


@register_model("keypointrcnn")
class KeypointRcnn(FasterRcnn):
    """Faster R-CNN with a further branch, which finds each named point of a region."""

    task = "keypoints"
    settings_class = KeypointRcnnSettings
    settings: KeypointRcnnSettings
    flips: Tensor  # [J] int64, each point's counterpart in a mirror
    class_points: Tensor  # [K, J] bool, the points that each class has

    def __init__(self, settings: KeypointRcnnSettings, context: ModelContext) -> None:
        super().__init__(settings, context)
        if not (context.label_map and (skeleton := context.label_map.skeleton)):
            raise UserError(
                f"model={settings.architecture} needs labels with keypoints, and these have none. "
                "Use experiment=auto, which chooses a model for them."
            )
        if settings.test_flip and skeleton.flips is None:
            raise UserError(
                "model.test_flip=true needs to know which keypoints swap places in a mirror, and "
                "the labels do not say. Drop it."
            )
        self.points = len(skeleton)
        flips, owned = (
            skeleton.flips or range(self.points),
            skeleton.mask_for(context.label_map.names),
        )
        self.register_buffer("flips", torch.tensor(flips), persistent=False)
        self.register_buffer("class_points", torch.tensor(owned), persistent=False)
        head = Part("keypoint_head", settings.keypoint_head)
        self.keypoint_head: nn.Module = head(settings.channels, self.points, norm=settings.norm)

    def roi_losses(
        self, features: FeatureTable, rois: TrainingRois, targets: Targets
    ) -> dict[str, Tensor]:
        losses = super().roi_losses(features, rois, targets)
        leading = rois.first(self.settings.branch_slots)
        return losses | {"keypoint": self.keypoint_loss(features, leading, targets)}

    def detect(
        self, features: FeatureTable, proposals: Tensor, valid: Tensor, sizes: Tensor
    ) -> Detections:
        found = super().detect(features, proposals, valid, sizes)
        regions = self.occupied_regions(features, self._spans(found.boxes), found.valid)
        logits = self.heat_maps(regions)
        if self.settings.test_flip:
            logits = (logits + self._heat_maps_in_mirror(regions, found, sizes)) / 2
        points = peaks(logits, regions.boxes)
        owned = self.class_points.index_select(0, regions.pick(found.labels))
        scores = point_scores(logits, points, regions.boxes) * owned
        return found._replace(
            keypoints=regions.put_back(points, found.valid.shape),
            keypoint_scores=regions.put_back(scores, found.valid.shape),
        )

    def keypoint_loss(self, features: FeatureTable, rois: TrainingRois, targets: Targets) -> Tensor:
        """The mean cross-entropy of the labelled points, hidden or not, inside positive RoIs."""
        assert targets.keypoints is not None and targets.has_keypoints is not None
        spans = self._spans(rois.boxes)
        objects = take(targets.keypoints, rois.objects), take(targets.boxes, rois.objects)
        shares, counted = points_in_rois(*objects, spans)
        counted = counted & (rois.positive & take(targets.has_keypoints, rois.objects))[..., None]
        regions = self.occupied_regions(features, spans, counted.any(2))
        blur, counted = self.settings.keypoint_head.blur, regions.pick(counted)
        losses = heat_map_losses(self.heat_maps(regions), regions.pick(shares), blur)
        return zero_padding(losses, counted).sum() / global_count(counted)

    def heat_maps(self, regions: Regions) -> Tensor:
        """The float32 logits [R, J, M, M] of each point's place in its region."""
        logits = self.keypoint_head(regions).float()
        shape = regions.valid.shape[0], self.points, logits.shape[-1], logits.shape[-1]
        check_shape("keypoint_head", "each point's logits", logits, shape)
        return logits

    def _spans(self, boxes: Tensor) -> Tensor:
        """What the heat maps of `boxes` [B, N, 4] cover."""
        if not (share := self.settings.keypoint_head.margin):
            return boxes
        margins = share * (boxes[..., 2:] - boxes[..., :2])
        return boxes + torch.cat((-margins, margins), -1)

    def _heat_maps_in_mirror(self, regions: Regions, found: Detections, sizes: Tensor) -> Tensor:
        """Those of the same regions in the mirror images, turned back."""
        count = len(found.valid)
        boxes = regions.pick(self._spans(in_both_views(found, sizes).boxes[count:]))
        logits = self.heat_maps(regions._replace(boxes=boxes, images=regions.images + count))
        return logits.flip(-1).index_select(1, self.flips)

    def point_layers(self) -> dict[str, int]:
        is_present = "keypoint_head.points" in dict(self.named_modules())
        return {"keypoint_head.points": 1} if is_present else {}
