"""Checking boxes and masks before the first step, so that no problem surfaces hours later."""

from dataclasses import replace

import numpy as np
from pycocotools import mask as mask_codec

from anydet.data.audit.findings import Findings, Problem
from anydet.data.index import Index
from anydet.data.limits import MAX_COORDINATE
from anydet.data.run_lengths import compress
from anydet.data.settings import DataSettings
from anydet.errors import UserError


def _check_vertices(index: Index) -> None:
    values = index.vertices.values
    if len(values) and not max(-values.min(), values.max()) < MAX_COORDINATE:  # false for NaN too
        positions = np.flatnonzero(~(abs(values) < MAX_COORDINATE))
        rows = np.searchsorted(index.vertices.offsets, positions, side="right") - 1
        for item in np.flatnonzero(np.isin(index.shape_rows, rows)).tolist():
            value = values[positions[rows == index.shape_rows[item]][0]]
            raise UserError(
                f"{index.describe(item)} has a polygon coordinate of {value}. "
                "Correct it, or remove the annotation."
            )


def _mask_corners(index: Index) -> np.ndarray:
    """[O, 4] x1, y1, x2, y2; NaN for an object without a mask, or with an empty one."""
    corners = np.full((len(index.vertices.lengths), 4), np.nan)
    if len(rows := np.flatnonzero(index.vertices.lengths)):
        points, starts = index.vertices.values.reshape(-1, 2), index.vertices.offsets[rows] // 2
        for axis in (0, 1):
            corners[rows, axis] = np.minimum.reduceat(points[:, axis], starts)
            corners[rows, axis + 2] = np.maximum.reduceat(points[:, axis], starts)
    corners, images = corners[index.shape_rows], index.image_of_object
    for item in np.flatnonzero(index.runs.lengths[index.shape_rows] > 1).tolist():
        x, y, width, height = mask_codec.toBbox(
            compress(index.run_lengths(item), index.size(images[item]))
        )
        corners[item] = x, y, x + width, y + height
    return np.where((corners[:, 2:] > corners[:, :2]).all(1, keepdims=True), corners, np.nan)


def _repair_boxes(index: Index, limits: np.ndarray, repair: bool, findings: Findings) -> Index:
    """A box agrees if each side is within 2 pixels, or 15% of the mask's size, of the mask's."""
    masks = _mask_corners(index)
    boxes = np.concatenate((index.boxes[:, :2], index.boxes[:, :2] + index.boxes[:, 2:]), 1)
    sides, edges = masks[:, 2:] - masks[:, :2], np.tile(limits, 2)
    near = abs(boxes.clip(0, edges) - masks.clip(0, edges)) <= np.tile(sides * 0.15, 2).clip(min=2)
    wrong = ~near.all(1) & ~np.isnan(masks[:, 0]) & ~index.crowd
    findings.note_where(
        Problem.BOX_REPLACED if repair else Problem.BOX_DISAGREES, wrong, index.describe
    )
    if not (repair and wrong.any()):
        return index
    if (abs(index.boxes - masks)[wrong] <= 2).all(1).mean() > 0.9:
        findings.note_where(Problem.CORNERS_REPLACED, wrong, index.describe)
    repaired = np.where(wrong[:, None], np.concatenate((masks[:, :2], sides), 1), index.boxes)
    return replace(index, boxes=repaired, areas=np.where(wrong, np.nan, index.areas))


def _note_conventions(
    index: Index, limits: np.ndarray, leaving: np.ndarray, findings: Findings
) -> None:
    start, sides = index.boxes[:, :2], index.boxes[:, 2:]
    if leaving.sum() > 0.1 * len(leaving):
        if ((sides >= start) & (sides <= limits + 1)).all(1).mean() > 0.98:
            findings.note_where(Problem.CORNER_BOXES, leaving, index.describe)
        elif ((start - sides / 2 >= -1) & (start + sides / 2 <= limits + 1)).all(1).mean() > 0.98:
            findings.note_where(Problem.CENTRED_BOXES, leaving, index.describe)
    if (index.boxes <= 1).all():
        findings.note_where(Problem.NORMALISED_BOXES, sides.min(1) > 0, index.describe)


def audit_objects(index: Index, settings: DataSettings, findings: Findings) -> Index:
    """Drop the boxes that cover nothing, repair what masks can, and note the rest."""
    if not index.has_boxes:
        return index
    _check_vertices(index)
    if settings.crowd_as_objects:
        findings.note_where(Problem.CROWD_AS_OBJECTS, index.crowd, index.describe)
        index = replace(index, crowd=np.zeros_like(index.crowd))
    elif index.crowd.sum() > len(index.crowd) / 2:
        findings.note_where(Problem.MOSTLY_CROWD, index.crowd, index.describe)
    limits = index.sizes[index.image_of_object, ::-1].astype(float)
    limits[limits == 0] = np.inf  # scoring a results file needs no sizes
    with np.errstate(invalid="ignore", over="ignore"):
        index = _repair_boxes(index, limits, settings.repair_boxes, findings)
        start, sides = index.boxes[:, :2], index.boxes[:, 2:]
        visible = np.minimum(start + sides, limits) - np.maximum(start, 0)
        usable = (visible > 0).all(1) & np.isfinite(index.boxes).all(1)
        leaving = usable & ((start < -1) | (start + sides > limits + 1)).any(1)
        findings.note_where(Problem.EMPTY_BOX, ~usable, index.describe)
        findings.note_where(Problem.BOX_LEAVES_IMAGE, leaving, index.describe)
        _note_conventions(index, limits, leaving, findings)
    index = index.select_objects(usable)
    findings.note_where(Problem.EMPTY_IMAGE, np.diff(index.object_offsets) == 0, index.file)
    return index
