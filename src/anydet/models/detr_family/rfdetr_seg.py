"""RF-DETR-Seg: RF-DETR, whose queries also give masks of the whole image."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from anydet.models.detr_family.rfdetr import RfDetr, RfDetrSettings, Size
from anydet.models.registry import register_model
from anydet.ops.hungarian import Matches
from anydet.ops.point_masks import (
    mask_costs,
    mask_losses,
    point_count,
    sample_maps,
    sample_patches,
    uncertain_points,
)
from anydet.ops.precision import without_autocast
from anydet.ops.slots import take, zero_padding
from anydet.structures import DetectionBatch, Detections

_MASK_WEIGHT = 5.0  # of the cross-entropy and of Dice, in the matching and in the loss


@dataclass(frozen=True)
class RfDetrSegSettings(RfDetrSettings):
    """The keys of `model=rfdetr_seg`."""

    architecture: str = "rfdetr_seg"

    network_class: ClassVar[str] = "RfDetrForInstanceSegmentation"
    sizes: ClassVar[dict[str, Size]] = {
        "nano": Size(312, 12, 1, 4, 100),
        "small": Size(384, 12, 2, 4, 100),
        "medium": Size(432, 12, 2, 5, 200),
        "large": Size(504, 12, 2, 5, 200),
    }


def _wanted_at(points: Tensor, images: Tensor, objects: Tensor, batch: DetectionBatch) -> Tensor:
    """The masks of the N `objects` of `images`, at `points` [N, S, 2], as [N, S]."""
    targets = batch.targets
    assert targets is not None and targets.masks is not None
    boxes = targets.boxes / batch.sizes.flip(1).repeat(1, 2)[:, None]
    slots = images * boxes.shape[1] + objects
    return sample_patches(targets.masks.flatten(0, 1), slots, boxes[images, objects], points)


@register_model("rfdetr_seg")
class RfDetrSeg(RfDetr):
    """A mask is the product of a query's vector with a feature map at a quarter of the input."""

    task = "masks"
    settings_class = RfDetrSegSettings

    @property
    def detector(self) -> Any:
        return self.network.model

    def _mask_maps(self, features: Tensor) -> list[Tensor]:
        """A map [B, C, h, w] for each layer, in the order of `run`."""
        size = [side // self.network.downsample_ratio for side in self.spec.size]
        features = features.contiguous(memory_format=torch.channels_last)
        maps = [functional.interpolate(features, size, mode="bilinear")]
        for block in self.network.blocks:
            maps.append(block(maps[-1]))
        return [maps[-1], *maps[1:-1], maps[0]]

    def _mask_filters(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """The weights [..., C] and biases [..., 1] that make a map into each query's mask.

        The head's last 1 x 1 convolution is applied to the few queries, not to the large map.
        """
        head = self.network
        vectors = head.query_features_proj(head.query_features_block(states))
        last = head.spatial_features_proj
        biases = functional.linear(vectors, last.bias[None]) + head.segmentation_bias
        return functional.linear(vectors, last.weight.flatten(1).T), biases

    @torch.no_grad()
    def _mask_costs(self, states: Tensor, mask_map: Tensor, batch: DetectionBatch) -> Tensor:
        """[B, Q, G], on points that all queries and objects share."""
        assert batch.targets is not None and batch.targets.has_mask is not None
        has_mask, device = batch.targets.has_mask, mask_map.device
        count, slots = has_mask.shape
        points = torch.rand(1, point_count(*mask_map.shape[2:]), 2, device=device)
        weights, biases = self._mask_filters(states)
        sampled = sample_maps(mask_map.float(), points.expand(count, -1, -1))
        logits = torch.bmm(weights, sampled).float() + biases
        every = torch.arange(count * slots, device=device)
        wanted = _wanted_at(points, every // slots, every % slots, batch)
        with without_autocast(device):
            costs = mask_costs(logits, wanted.unflatten(0, (count, slots)))
        return _MASK_WEIGHT * costs * has_mask[:, None]

    def _mask_losses(
        self, states: Tensor, mask_map: Tensor, pairs: Matches, batch: DetectionBatch
    ) -> Tensor:
        """The summed cross-entropy and Dice loss [2]. Only matched queries get a mask."""
        assert batch.targets is not None and batch.targets.has_mask is not None
        weights, biases = self._mask_filters(pairs.of_queries(states))
        per_image = zip(weights.split(pairs.counts), mask_map.flatten(2).mT.unbind(), strict=True)
        masks = torch.cat([functional.linear(own, cells) for own, cells in per_image]).float()
        masks = (masks + biases).unflatten(1, mask_map.shape[2:])
        if not len(masks):  # every parameter still needs its gradient
            return masks.sum().expand(2)
        points = uncertain_points(masks)
        logits = sample_maps(masks[:, None], points)[:, 0]
        terms = mask_losses(logits, _wanted_at(points, pairs.images, pairs.objects, batch))
        return _MASK_WEIGHT * (torch.stack(terms) * pairs.of_objects(batch.targets.has_mask)).sum(1)

    def forward(self, batch: DetectionBatch) -> dict[str, Tensor]:
        assert batch.targets is not None and batch.targets.has_mask is not None
        layers, features = self.run(batch)
        maps = self._mask_maps(features)
        inputs = [(layer.states, each) for layer, each in zip(layers, maps, strict=False)]
        costs = torch.stack([self._mask_costs(*each, batch) for each in inputs])
        matches = self.match(costs + self.box_costs(layers, batch), batch)
        terms = [
            self._mask_losses(*each, pairs, batch)
            for each, pairs in zip(inputs, matches, strict=True)
        ]
        entropy, dice = torch.stack(terms).sum(0) / self.match_count(batch.targets.has_mask)
        return self.box_losses(layers, matches, batch) | {"mask": entropy, "dice": dice}

    @torch.no_grad()
    def predict(self, batch: DetectionBatch) -> Detections:
        (last, *_), features = self.run(batch)
        found, queries = self.best_queries(last.logits, last.boxes, batch.sizes)
        mask_map = self._mask_maps(features)[0]
        weights, biases = self._mask_filters(take(last.states, queries))
        masks = torch.bmm(weights, mask_map.flatten(2)).float() + biases
        masks = masks.unflatten(2, mask_map.shape[2:])
        return found._replace(image_masks=zero_padding(masks, found.valid))
