"""A model's outputs on classes that `data.class_map` has renamed or merged since its training."""

import torch
from torch import Tensor

from anydet.ops.slots import select
from anydet.structures import Detections

_SAME_OBJECT = 0.5  # the overlap at which detectors suppress boxes of one class


def merged_detections(output: Detections, new_labels: Tensor) -> Detections:
    """`output` [B, D] on the CPU, with `new_labels[k]` in place of each label k.

    An object that was found as two classes that are now one counts once.
    """
    from torchvision.ops import batched_nms  # slow to import, and seldom needed

    found, merged = output.map(Tensor.cpu), torch.bincount(new_labels) > 1
    labels, valid = new_labels[found.labels], found.valid.clone()
    for n in range(len(valid)):
        slots = (valid[n] & merged[labels[n]]).nonzero()[:, 0]
        boxes, scores = found.boxes[n, slots], found.scores[n, slots]
        valid[n, slots] = False
        valid[n, slots[batched_nms(boxes, scores, labels[n, slots], _SAME_OBJECT)]] = True
    order = valid.to(torch.uint8).argsort(dim=1, descending=True, stable=True)
    return select(found._replace(labels=labels), order, valid.gather(1, order))


def merged_probabilities(output: Tensor, new_labels: Tensor) -> Tensor:
    """[B, K] -> [B, new classes], on the CPU. A merged class has the sum of its parts."""
    sums = torch.zeros(len(output), int(new_labels.max()) + 1)
    return sums.index_add(1, new_labels, output.cpu().float())
