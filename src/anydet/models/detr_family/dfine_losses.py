"""D-FINE's losses, as its authors compute them.

The varifocal loss is transformers', and the fine-grained localisation loss (FGL) equals its own.
Its sum of the terms differs from the original: it pairs each layer's boxes with the next
layer's distributions, gives the last layer no FGL, does not unite the layers' matches, clips the
boxes, and counts objects on one rank only.
"""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

import torch
from torch import Tensor

from anydet.ops.counts import global_count
from anydet.ops.hungarian import Matches, hungarian_matches, matches_from
from anydet.ops.set_losses import box_losses, corners, matching_costs, paired_iou

_TEMPERATURE = 5.0  # of the distillation


class Layer(NamedTuple):
    """What one stage of the network predicts for its Q queries, in float32."""

    logits: Tensor  # [B, Q, K]
    boxes: Tensor  # [B, Q, 4], relative
    edges: Tensor | None = None  # [B, Q, 4, bins]: logits of each edge's offset, in the decoder
    references: Tensor | None = None  # [B, Q, 4]: the boxes that those offsets start from


class Objects(NamedTuple):
    """A batch's objects: padded, and as transformers takes them."""

    labels: Tensor  # [B, G]
    boxes: Tensor  # [B, G, 4], relative
    valid: Tensor  # [B, G]
    lists: list[dict[str, Tensor]]


def united(layers: list[Matches]) -> Matches:
    """Every query that any layer matched, with the object that it got most often. On the CPU."""
    votes = Counter(tuple(pair) for each in layers for pair in torch.stack(each[:3], 1).tolist())
    chosen: list[dict[int, int]] = [{} for _ in layers[0].counts]
    for image, query, slot in sorted(votes, key=lambda pair: (-votes[pair], pair)):
        chosen[image].setdefault(query, slot)
    return matches_from([(list(pairs), list(pairs.values())) for pairs in chosen])


def bin_offsets(bins: int, up: Tensor, scale: Tensor) -> Tensor:
    """The paper's W(n): the offset [bins + 1] that each bin stands for, finest around 0."""
    bound, places = up.abs() * scale, torch.arange(bins + 1, device=up.device) - bins // 2
    sizes = (bound + 1) ** (places.abs() * (2 / (bins - 2))) - 1
    return places.sign() * torch.where(places.abs() == bins // 2, 2 * bound, sizes)


def edge_targets(
    references: Tensor, boxes: Tensor, offsets: Tensor, scale: Tensor
) -> tuple[Tensor, Tensor]:
    """The bin [4N] below each edge of `boxes` [N, 4], and the share [4N] of the bin above it.

    transformers' `bbox2distance` gives the same, but makes a device wait a dozen times.
    """
    centres, sides = references[:, :2].repeat(1, 2), references[:, 2:].repeat(1, 2)
    low, high = (corners(boxes) - centres).chunk(2, 1)
    wanted = (torch.cat((-low, high), 1) / (sides / scale + 1e-16) - scale / 2).flatten()
    bins = (wanted[:, None] >= offsets[1:-1]).sum(1)
    return bins, ((wanted - offsets[bins]) / offsets.diff()[bins]).clamp(0, 1)


class DFineLosses:
    """The terms of one step, for a network with transformers' `config` and `decoder`."""

    def __init__(self, config: Any, objects: Objects, decoder: Any) -> None:
        from transformers.loss.loss_d_fine import DFineLoss

        # Published weights bring their own values of these two, whatever the config says.
        self.scale, up = decoder.reg_scale.detach().abs(), decoder.up.detach()
        self.offsets = bin_offsets(config.max_num_bins, up, self.scale)
        self.config, self.objects, self.theirs = config, objects, DFineLoss(config)
        self.terms: dict[str, list[Tensor]] = defaultdict(list)

    def _classes(self, layer: Layer, pairs: Matches, count: Tensor) -> None:
        boxes = torch.cat((layer.boxes[..., :2], layer.boxes[..., 2:].clamp(min=0)), -1)
        outputs = {"logits": layer.logits, "pred_boxes": boxes}
        split = pairs.queries.split(pairs.counts), pairs.objects.split(pairs.counts)
        indices = list(zip(*split, strict=True))
        loss = self.theirs.loss_labels_vfl(outputs, self.objects.lists, indices, count)["loss_vfl"]
        self.terms["class"].append(self.config.weight_loss_vfl * loss)

    def _distillation(
        self, edges: Tensor, teacher: Layer, pairs: Matches, ious: Tensor, matched_share: float
    ) -> Tensor:
        """The decoupled distillation focal loss (DDF): `edges` learn the last layer's."""
        assert teacher.edges is not None
        own = (edges / _TEMPERATURE).log_softmax(-1)
        wanted = (teacher.edges.detach() / _TEMPERATURE).log_softmax(-1)
        gaps = _TEMPERATURE**2 * (wanted.exp() * (wanted - own)).sum(-1).mean(-1)
        confidence = teacher.logits.detach().amax(-1).sigmoid()
        confidence = confidence.index_put((pairs.images, pairs.queries), torch.zeros_like(ious))
        matched = (pairs.of_queries(gaps) * ious).sum() / max(1, len(ious))
        others = (gaps * confidence).sum() / max(1, gaps.numel() - len(ious))
        return matched_share * matched + (1 - matched_share) * others

    def _boxes(
        self, layers: list[Layer], pairs: Matches, count: Tensor, matched_share: float
    ) -> None:
        """The L1, GIoU, FGL and DDF terms of all `layers`, the last of which is the teacher."""
        config, teacher = self.config, layers[-1]
        assert teacher.references is not None
        wanted = pairs.of_objects(self.objects.boxes)
        references = pairs.of_queries(teacher.references).detach()
        bins, right = edge_targets(references, wanted, self.offsets, self.scale)
        for layer in layers:
            boxes = pairs.of_queries(layer.boxes)
            for name, loss in zip(("box", "giou"), box_losses(boxes, wanted), strict=True):
                self.terms[name].append(loss / count)
            if layer.edges is None:
                continue
            ious, edges = paired_iou(boxes, wanted), pairs.of_queries(layer.edges).flatten(0, 1)
            loss = self.theirs.unimodal_distribution_focal_loss(
                edges, bins, right, 1 - right, ious.repeat_interleave(4), avg_factor=count
            )
            self.terms["fgl"].append(config.weight_loss_fgl * loss)
            loss = self._distillation(layer.edges, teacher, pairs, ious, matched_share)
            self.terms["ddf"].append(config.weight_loss_ddf * loss)

    def _denoising_matches(self, queries: int, groups: int) -> Matches:
        """A group holds a lightly moved copy of each object, and then a badly moved one."""
        pairs = []
        for image in self.objects.lists:
            slots = list(range(len(image["class_labels"])))
            starts = range(0, queries, queries // groups)
            pairs.append(([start + slot for start in starts for slot in slots], slots * groups))
        return matches_from(pairs)

    def __call__(
        self, layers: list[Layer], denoising: list[Layer], groups: int
    ) -> dict[str, Tensor]:
        """The losses of `layers`, in their order of running, and of `groups` of `denoising`."""
        labels, boxes, valid, _ = self.objects
        costs = torch.stack([matching_costs(x.logits, x.boxes, labels, boxes) for x in layers])
        matches, count, device = hungarian_matches(costs, valid), global_count(valid), valid.device
        for layer, pairs in zip(layers, matches, strict=True):
            self._classes(layer, pairs.to(device), count)
        shared = united(matches).to(device)
        matched, queries = len(shared.queries), layers[-1].logits.shape[:2].numel()
        matched_share = matched**0.5 / (matched**0.5 + (queries - matched) ** 0.5)
        self._boxes(layers, shared, global_count(shared.queries >= 0), matched_share)
        if denoising:
            pairs = self._denoising_matches(denoising[0].logits.shape[1], groups).to(device)
            for layer in denoising:
                self._classes(layer, pairs, count * groups)
            self._boxes(denoising, pairs, count * groups, matched_share)
        return {name: torch.stack(terms).sum() for name, terms in self.terms.items()}
