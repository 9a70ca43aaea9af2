"""Checking keypoints against their boxes and images."""

from dataclasses import replace

import numpy as np

from anydet.datasets.findings import Findings, Problem
from anydet.datasets.index import Index

_MARGIN = 0.1  # around points, of the longer side of their extent
_LEAST_MARGIN = 0.02  # of the image's longer side
_SLACK = 0.05  # of a box's side; a box that was drawn tightly leaves points just outside


def with_boxes_around_points(index: Index, limits: np.ndarray, findings: Findings) -> Index:
    """Give a box to the objects that have points, and no box or a flat one.

    `limits` [O, 2] are the width and height of each object's image.
    """
    lacking = index.has_keypoints & (index.boxes[:, 2:] == 0).any(1)
    if not lacking.any():
        return index
    items, points = index.labelled_points()
    start, end = np.full(limits.shape, np.inf), np.full(limits.shape, -np.inf)
    np.minimum.at(start, items, points[:, 1:3])
    np.maximum.at(end, items, points[:, 1:3])
    least = (_LEAST_MARGIN * np.nan_to_num(limits, posinf=0).max(1)).clip(min=2)
    margin = np.maximum(_MARGIN * (end - start).max(1), least)[:, None]
    start, end = (start - margin).clip(min=0), np.minimum(end + margin, limits)
    boxes = np.where(lacking[:, None], np.concatenate((start, end - start), 1), index.boxes)
    findings.note_where(Problem.BOX_FROM_POINTS, lacking, index.describe)
    return replace(index, boxes=boxes)


def note_misplaced_points(index: Index, findings: Findings) -> None:
    """Note the points that lie outside their image, or else outside their box."""
    if not (skeleton := index.classes.skeleton):
        return
    items, points = index.labelled_points()
    places, sizes = points[:, 1:3], index.sizes[index.image_of_object[items], ::-1]
    start, sides = index.boxes[items, :2], index.boxes[items, 2:]
    past_image = ((places < -1) | ((places > sizes + 1) & (sizes > 0))).any(1)
    past_box = (abs(places - start - sides / 2) > sides / 2 + (_SLACK * sides).clip(min=2)).any(1)

    def describe(n: int) -> str:
        return f"{skeleton.names[int(points[n, 0])]} of {index.describe(items[n])}"

    findings.note_where(Problem.POINT_OUTSIDE_IMAGE, past_image, describe)
    findings.note_where(Problem.POINT_OUTSIDE_BOX, past_box & ~past_image, describe)
