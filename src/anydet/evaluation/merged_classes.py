"""A model's outputs on classes that `data.class_map` has renamed or merged since its training."""

import torch
from torch import Tensor

from anydet.structures import Detections, Output

_SAME_OBJECT = 0.5  # the overlap at which detectors suppress boxes of one class


def _without_repeats(found: Detections, merged: Tensor) -> Detections:
    """An object that was found as two of the `merged` [K] classes counts once."""
    from torchvision.ops import batched_nms  # slow to import, and seldom needed

    valid = found.valid.clone()
    for n in range(len(valid)):
        slots = (valid[n] & merged[found.labels[n]]).nonzero()[:, 0]
        boxes, scores, labels = (f[n, slots] for f in (found.boxes, found.scores, found.labels))
        valid[n, slots] = False
        valid[n, slots[batched_nms(boxes, scores, labels, _SAME_OBJECT)]] = True
    order = valid.to(torch.uint8).argsort(dim=1, descending=True, stable=True)
    images = torch.arange(len(valid))[:, None]
    return found._replace(valid=valid).map(lambda field: field[images, order])


def relabelled(output: Output, labels: Tensor) -> Output:
    """`output` on the CPU, with the new label `labels[k]` in place of each label k."""
    sources = torch.bincount(labels)
    if isinstance(output, Tensor):  # a merged class has the sum of its parts' probabilities
        return torch.zeros(len(output), len(sources)).index_add(1, labels, output.cpu().float())
    found = output.map(Tensor.cpu)
    return _without_repeats(found._replace(labels=labels[found.labels]), sources > 1)
