"""Joining the detections of overlapping tiles, so that each object is reported once.

Two detections are one object if they agree on the part of the image that both of their tiles show.
That holds for a whole object and a piece of it, and for two pieces. It does not hold for a small
object in front of a large one, which an overlap over the smaller box would join.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from anydet.evaluation.box_grid import BoxGrid
from anydet.ops.boxes import box_area
from anydet.structures import Detections

_SAME_OBJECT = 0.5  # IoU, within what both tiles show
_COVERED = 0.8  # the share of a fragment that lies within the object that it is a part of


class Sightings(NamedTuple):
    """N detections of single tiles, in the image's pixels."""

    boxes: Tensor  # [N, 4]
    scores: Tensor  # [N]
    labels: Tensor  # [N] int64
    masks: Tensor  # [N, M, M] probabilities that span the boxes; M is 0 without masks
    tiles: Tensor  # [N] int64, the number of each one's tile
    cut: Tensor  # [N] bool: it touches a seam, so the object may go on beyond it

    def at(self, chosen: Tensor) -> "Sightings":
        """Those that an index or a mask selects."""
        return Sightings(*(field[chosen] for field in self))


def resample(masks: Tensor, spans: Tensor, boxes: Tensor, side: int, padding: str) -> Tensor:
    """`masks` [N, h, w] that cover `spans` [N, 4] -> [N, side, side] that cover `boxes` [N, 4]."""
    steps = (torch.arange(side) + 0.5) / side
    points = boxes[:, :2, None] + steps * (boxes[:, 2:] - boxes[:, :2])[..., None]
    sides = (spans[:, 2:] - spans[:, :2]).clamp(min=1e-3)
    x, y = (2 * (points - spans[:, :2, None]) / sides[..., None] - 1).unbind(1)
    grid = torch.stack(torch.broadcast_tensors(x[:, None], y[:, :, None]), -1)
    if not len(masks):
        return masks.new_zeros(0, side, side)
    sampled = functional.grid_sample(masks[:, None], grid, "bilinear", padding, align_corners=False)
    return sampled[:, 0]


def _overlap(first: Tensor, second: Tensor) -> Tensor:
    """The boxes [..., 4] that two sets of boxes have in common; empty where they are apart."""
    start = torch.maximum(first[..., :2], second[..., :2])
    return torch.cat((start, torch.minimum(first[..., 2:], second[..., 2:]).maximum(start)), -1)


def _holds(outer: Tensor, box: Tensor) -> Tensor:
    """Whether each of the boxes `outer` [..., 4] contains `box` [4]."""
    return ((outer[..., :2] <= box[:2]) & (box[2:] <= outer[..., 2:])).all(-1)


def _grid(boxes: Tensor, windows: Tensor) -> BoxGrid:
    """`boxes` [N, 4] in cells of half a tile."""
    return BoxGrid(boxes, float((windows[:, 2:] - windows[:, :2]).amax(1).min()) / 2)


def _links(seen: Sightings, windows: Tensor) -> list[tuple[int, int]]:
    """The pairs from different tiles that may be one object, the most convincing first."""
    links: list[tuple[float, int, int]] = []
    grid = _grid(seen.boxes, windows)
    for tile in seen.tiles.unique().tolist():
        near = grid.near(windows[tile])
        own, others = near[seen.tiles[near] == tile], near[seen.tiles[near] > tile]
        first = _overlap(seen.boxes[own, None], windows[seen.tiles[others]])
        second = _overlap(seen.boxes[others], windows[tile])
        common = box_area(_overlap(first, second))
        iou = common / (box_area(first) + box_area(second) - common)
        alike = (iou > _SAME_OBJECT) & (seen.labels[own, None] == seen.labels[others])
        a, b = alike.nonzero().unbind(1)
        strength = iou[a, b] * seen.scores[own[a]] * seen.scores[others[b]]
        links += zip(strength.tolist(), own[a].tolist(), others[b].tolist(), strict=True)
    return [(a, b) for _, a, b in sorted(links, reverse=True)]


def _groups(seen: Sightings, windows: Tensor) -> list[list[int]]:
    """The sightings of each object. A tile gives at most one, as it has told its own apart."""
    groups = [{tile: n} for n, tile in enumerate(seen.tiles.tolist())]
    for a, b in _links(seen, windows):
        if groups[a].keys().isdisjoint(groups[b]):
            joined = groups[a] | groups[b]
            for n in joined.values():
                groups[n] = joined
    return [list(group.values()) for n, group in enumerate(groups) if n == min(group.values())]


def _joined(group: Sightings, overview: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """One object's box, score and mask: from tiles that hold it whole, else from the overview.

    Failing both, its pieces are stitched together.
    """
    from_overview, side = overview[group.tiles], group.masks.shape[-1]
    best = next((x for x in (~group.cut & ~from_overview, from_overview) if x.any()), None)
    parts = group if best is None else group.at(best)
    if best is None:
        box = torch.cat((parts.boxes[:, :2].amin(0), parts.boxes[:, 2:].amax(0)))
        weights = box_area(parts.boxes)
    else:
        weights = parts.scores
        box = weights @ parts.boxes / weights.sum()
    weights = weights / weights.sum()
    if len(weights) == 1 or not side:
        return box, weights @ parts.scores, parts.masks[0]
    masks = resample(parts.masks, parts.boxes, box.expand_as(parts.boxes), side, "zeros")
    mask = masks.amax(0) if best is None else torch.tensordot(weights, masks, 1)
    return box, weights @ parts.scores, mask


def join(seen: Sightings, windows: Tensor, interiors: Tensor, overview: Tensor) -> Detections:
    """The detections [D] of an image, best first.

    Args:
        windows: [T, 4] what each tile shows
        interiors: [T, 4] the same, without the strips along its seams
        overview: [T] bool, true for the pass over the whole image
    """
    boxes, scores, masks = seen.boxes.clone(), seen.scores.clone(), seen.masks.clone()
    kept, fragments = torch.zeros_like(seen.cut), []
    for members in _groups(seen, windows):
        n = members[0]
        if len(members) > 1:
            boxes[n], scores[n], masks[n] = _joined(seen.at(torch.tensor(members)), overview)
        kept[n], shown = True, interiors[seen.tiles[members]]
        if not _holds(torch.cat((shown[:, :2].amin(0), shown[:, 2:].amax(0))), boxes[n]):
            fragments.append(n)
    # What still ends at a seam goes, if another tile shows its place whole and has not confirmed
    # it, or if it is a corner of a larger object.
    areas, objects, tiles = box_area(boxes), _grid(boxes, windows), _grid(windows, windows)
    for n in fragments:
        near, around = objects.near(boxes[n]), tiles.near(boxes[n])
        covering = box_area(_overlap(boxes[near], boxes[n])) > _COVERED * areas[n]
        covering &= kept[near] & (seen.labels[near] == seen.labels[n]) & (areas[near] > areas[n])
        covering &= (scores[near] > scores[n] / 2) & (seen.tiles[near] != seen.tiles[n])
        shown_whole = _holds(interiors[around], boxes[n]) & ~overview[around]
        kept[n] = not (covering.any() or shown_whole.any())
    found = Detections(boxes, scores, seen.labels, kept, masks if masks.shape[-1] else None)
    order = scores.argsort(descending=True, stable=True)
    return found.map(lambda field: field[order]).without_padding()
