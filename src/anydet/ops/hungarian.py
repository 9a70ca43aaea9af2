"""One-to-one matching of queries to objects, as the DETR family trains with."""

from typing import NamedTuple

import torch
from torch import Tensor

_NOT_FINITE = 1e9  # SciPy refuses NaN. The loss still shows it.


class Matches(NamedTuple):
    """N pairs of a query and an object, ordered by image."""

    images: Tensor  # [N] int64
    queries: Tensor  # [N] int64
    objects: Tensor  # [N] int64, a slot of the image's targets
    counts: list[int]  # the pairs of each image

    def to(self, device: torch.device) -> "Matches":
        """These matches on `device`."""
        images, queries, objects = torch.stack(self[:3]).to(device).unbind()
        return Matches(images, queries, objects, self.counts)

    def of_queries(self, values: Tensor) -> Tensor:
        """[B, Q, ...] -> [N, ...]."""
        return values[self.images, self.queries]

    def of_objects(self, values: Tensor) -> Tensor:
        """[B, G, ...] -> [N, ...]."""
        return values[self.images, self.objects]


def matches_from(pairs: list[tuple[list[int], list[int]]]) -> Matches:
    """The `Matches`, on the CPU, of each image's queries and their objects."""
    images = [image for image, (queries, _) in enumerate(pairs) for _ in queries]
    queries = [query for each, _ in pairs for query in each]
    objects = [slot for _, each in pairs for slot in each]
    indices = torch.tensor([images, queries, objects], dtype=torch.int64)
    return Matches(indices[0], indices[1], indices[2], [len(each) for each, _ in pairs])


def hungarian_matches(costs: Tensor, valid: Tensor, groups: int = 1) -> list[Matches]:
    """The cheapest assignment for each of L layers, on the CPU.

    `costs` are [L, B, groups * Q, G], and `valid` [B, G] marks the objects. Each group of Q
    queries is matched on its own. Of more than Q objects, the dearest stay unmatched. All layers
    go to the host in one transfer, since a device waits at each.
    """
    from scipy.optimize import linear_sum_assignment

    on_host = torch.cat((costs.flatten(), valid.flatten().float())).cpu()
    costs = on_host[: costs.numel()].view(costs.shape).unflatten(2, (groups, -1))
    costs = costs.nan_to_num(_NOT_FINITE, _NOT_FINITE, _NOT_FINITE)
    slots = [row.nonzero()[:, 0].numpy() for row in on_host[costs.numel() :].view(valid.shape)]
    layers = []
    for layer in costs.numpy():
        pairs = []
        for image, occupied in zip(layer, slots, strict=True):
            queries: list[int] = []
            objects: list[int] = []
            for group, problem in enumerate(image[:, :, occupied]):
                rows, columns = linear_sum_assignment(problem)
                queries += (rows + group * len(problem)).tolist()
                objects += occupied[columns].tolist()
            pairs.append((queries, objects))
        layers.append(matches_from(pairs))
    return layers
