"""Joining the detections of overlapping tiles, so that each object is reported once.

Two detections are one object if they agree on the part of the image that both of their tiles show.
That holds for a whole object and a piece of it, and for two pieces. It does not hold for a small
object in front of a large one, which an overlap over the smaller box would join.

A sighting is a detection of a single tile, in the image's pixels. It has two further fields:
`tile`, its tile's number, and `cut`: it touches a seam, so the object may go on beyond it.
"""

import numpy as np

from ..arrays import Found
from ..outputs.fields import fields_in
from .box_grid import BoxGrid

_SAME_OBJECT = 0.5  # IoU, within what both tiles show
_COVERED = 0.8  # the share of a fragment that lies within the object that it is a part of


def _area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def _overlap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The boxes [..., 4] that two sets of boxes have in common; empty where they are apart."""
    start = np.maximum(first[..., :2], second[..., :2])
    end = np.maximum(np.minimum(first[..., 2:], second[..., 2:]), start)
    return np.concatenate((start, end), -1)


def _around(boxes: np.ndarray) -> np.ndarray:
    """The smallest box [4] that holds all of `boxes` [N, 4]."""
    return np.concatenate((boxes[:, :2].min(0), boxes[:, 2:].max(0)))


def _holds(outer: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Whether each of the boxes `outer` [..., 4] contains `box` [4]."""
    return np.minimum(box[:2] - outer[..., :2], outer[..., 2:] - box[2:]).min(-1) >= 0


def _grid(boxes: np.ndarray, windows: np.ndarray) -> BoxGrid:
    """`boxes` [N, 4] in cells of half a tile."""
    return BoxGrid(boxes, float((windows[:, 2:] - windows[:, :2]).max(1).min()) / 2)


def _links(seen: Found, windows: np.ndarray) -> list[tuple[int, int]]:
    """The pairs from different tiles that may be one object, the most convincing first."""
    links: list[tuple[float, int, int]] = []
    grid = _grid(seen.boxes, windows)
    for tile in sorted(set(seen.tile.tolist())):
        near = grid.near(windows[tile])
        own, others = near[seen.tile[near] == tile], near[seen.tile[near] > tile]
        first = _overlap(seen.boxes[own, None], windows[seen.tile[others]])
        second = _overlap(seen.boxes[others], windows[tile])
        common = _area(_overlap(first, second))
        iou = common / (_area(first) + _area(second) - common).clip(min=1e-9)
        alike = (iou > _SAME_OBJECT) & (seen.labels[own, None] == seen.labels[others])
        a, b = alike.nonzero()
        strength = iou[a, b] * seen.scores[own[a]] * seen.scores[others[b]]
        links += zip(strength.tolist(), own[a].tolist(), others[b].tolist(), strict=True)
    return [(a, b) for _, a, b in sorted(links, reverse=True)]


def _groups(seen: Found, windows: np.ndarray) -> list[list[int]]:
    """The sightings of each object. A tile gives at most one, as it has told its own apart."""
    groups = [{tile: n} for n, tile in enumerate(seen.tile.tolist())]
    for a, b in _links(seen, windows):
        if groups[a].keys().isdisjoint(groups[b]):
            joined = groups[a] | groups[b]
            for n in joined.values():
                groups[n] = joined
    return [list(group.values()) for n, group in enumerate(groups) if n == min(group.values())]


def _joined(group: Found, overview: np.ndarray) -> Found:
    """One object: the mean of the tiles that hold it whole, else what the overview has.

    Failing both, its pieces are stitched together. Other arrays are its best part's.
    """
    from_overview = overview[group.tile]
    whole = next((x for x in (~group.cut & ~from_overview, from_overview) if x.any()), None)
    if whole is None:
        parts, weights, box = group, _area(group.boxes), _around(group.boxes)
    else:
        parts = group[whole]
        weights, box = parts.scores, parts.scores @ parts.boxes / parts.scores.sum()
    weights = weights / weights.sum()
    joined = parts[weights.argmax()].replace(boxes=box, scores=weights @ parts.scores)
    for field in fields_in(parts) if len(parts) > 1 else ():
        joined = joined.replace(**field.joined(parts, box, None if whole is None else weights))
    return joined


def join(seen: Found, windows: np.ndarray, interiors: np.ndarray, overview: np.ndarray) -> Found:
    """The detections [N] of an image, best first, from its sightings.

    Args:
        windows: [T, 4] what each tile shows
        interiors: [T, 4] the same, without the strips along its seams
        overview: [T] bool, true for the pass over the whole image
    """
    found, kept, fragments = seen[np.arange(len(seen))], np.zeros(len(seen), bool), []
    boxes, scores = found.boxes, found.scores
    for members in _groups(seen, windows):
        n = members[0]
        if len(members) > 1:
            for name, value in vars(_joined(seen[np.array(members)], overview)).items():
                vars(found)[name][n] = value
        kept[n] = True
        if not _holds(_around(interiors[seen.tile[members]]), boxes[n]):
            fragments.append(n)
    # What still ends at a seam goes, if another tile shows its place whole and has not confirmed
    # it, or if it is a corner of a larger object.
    areas, objects, tiles = _area(boxes), _grid(boxes, windows), _grid(windows, windows)
    for n in fragments:
        near, around = objects.near(boxes[n]), tiles.near(boxes[n])
        covering = _area(_overlap(boxes[near], boxes[n])) > _COVERED * areas[n]
        covering &= kept[near] & (seen.labels[near] == seen.labels[n]) & (areas[near] > areas[n])
        covering &= (scores[near] > scores[n] / 2) & (seen.tile[near] != seen.tile[n])
        shown_whole = _holds(interiors[around], boxes[n]) & ~overview[around]
        kept[n] = not (covering.any() or shown_whole.any())
    order = np.argsort(-scores, kind="stable")
    return found.replace(tile=None, cut=None)[order[kept[order]]]
