"""For `imports=`: a part for each slot, and subclasses, as a user writes them."""

from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional
from torchvision.ops import sigmoid_focal_loss

import anydet


@anydet.register_part("box_loss", "distance")
def distance(boxes, objects, scale: float = anydet.positive(64.0), delta=2.0):
    """Its root has no slope where a box is exact, as one in a padding slot can be."""
    return (boxes - objects).square().sum(-1).sqrt() / scale / delta


@anydet.register_part("class_loss", "smoothed")
def smoothed(logits, labels, smoothing=0.1):
    return functional.cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing)


@anydet.register_part("class_loss", "one_hot_focal")
def one_hot_focal(logits, labels):
    present = labels[:, None] == torch.arange(logits.shape[1], device=labels.device)
    return sigmoid_focal_loss(logits, present.float()).sum(1)


@anydet.register_part("matcher", "nearest")
def nearest(candidates, targets, reach: float = 40.0):
    """It forgets that `targets` has padding."""
    gaps, objects = (candidates[:, :, None] - targets.boxes[:, None]).abs().sum(-1).min(2)
    return objects, gaps < reach, gaps >= reach


@anydet.register_part("sampler", "unordered")
def unordered(matches, targets, count):
    """Its positives come last."""
    indices = matches.positive.float().argsort(stable=True)[:, -count:]
    return indices, torch.ones_like(indices, dtype=torch.bool)


@anydet.register_part("suppression", "one_each")
def one_each(candidates):
    """The best candidate of each class."""
    scores = candidates.scores * candidates.valid
    rivals = candidates.labels[:, :, None] == candidates.labels[:, None]
    best = (scores[:, None] * rivals).argmax(2)
    return candidates._replace(valid=candidates.valid & (best == torch.arange(best.shape[1])))


@anydet.register_part("neck", "lateral")
class Lateral(nn.Module):
    def __init__(self, inputs, channels, kernel: int = 1):
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(n, channels, kernel, padding="same") for n in inputs)

    def forward(self, maps):
        return [conv(x) for conv, x in zip(self.convs, maps, strict=True)]


@anydet.register_part("box_head", "flat")
class Flat(nn.Module):
    def __init__(self, channels, classes, bins: int = 3):
        super().__init__()
        self.bins = bins
        self.classes = nn.Linear(channels * bins**2, classes + 1)
        self.deltas = nn.Linear(channels * bins**2, 4 * (classes + 1))

    def forward(self, regions):
        x = regions.pooled(self.bins).flatten(1)
        return self.classes(x), self.deltas(x)


@anydet.register_part("mask_head", "coarse")
class Coarse(nn.Module):
    def __init__(self, channels, classes, convs: int = 1):
        super().__init__()
        hidden = [nn.Conv2d(channels, channels, 3, padding=1) for _ in range(convs)]
        self.layers = nn.Sequential(*hidden, nn.Conv2d(channels, classes, 1))

    def forward(self, regions, labels):
        logits = self.layers(regions.pooled(10))
        return logits.gather(1, labels[:, None, None, None].expand(-1, 1, 10, 10))[:, 0]


@anydet.register_part("keypoint_head", "single")
class Single(nn.Conv2d):
    def __init__(self, channels, points):
        super().__init__(channels, points, 3, padding=1, bias=False)

    def forward(self, regions):
        return super().forward(regions.pooled(9))


@anydet.register_part("dense_head", "pointwise")
class Pointwise(nn.Conv2d):
    def __init__(self, channels, outputs, bias):
        super().__init__(channels, outputs, 1)
        nn.init.constant_(self.bias, bias)


@dataclass(frozen=True)
class WeightedSettings(anydet.MaskRcnn.settings_class):
    mask_weight: float = anydet.positive(2.0)


@anydet.register_model("weighted")
class Weighted(anydet.MaskRcnn):
    settings_class = WeightedSettings

    def mask_loss(self, features, rois, targets):
        return self.settings.mask_weight * super().mask_loss(features, rois, targets)


@anydet.register_model("halved")
class Halved(anydet.RetinaNet):
    def normalizer(self, positives):
        return 2 * super().normalizer(positives)
