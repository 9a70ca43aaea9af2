"""Checking boxes and masks before the first step, so that no problem surfaces hours later."""

from dataclasses import replace

import numpy as np
from pycocotools import mask as mask_codec

from anydet.datasets.audit.box_conventions import as_xywh, better_format, in_pixels, unclear_boxes
from anydet.datasets.audit.keypoints import note_misplaced_points, with_boxes_around_points
from anydet.datasets.findings import Findings, Problem
from anydet.datasets.index import Index
from anydet.datasets.limits import MAX_COORDINATE
from anydet.datasets.settings import DataSettings
from anydet_runtime.errors import UserError
from anydet_runtime.outputs.run_lengths import compress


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
    """A box agrees if each side is within 2 pixels, or 15% of the mask's size, of the mask's.

    A model's mask has come from its box, and so cannot correct it.
    """
    masks = _mask_corners(index)
    boxes = np.concatenate((index.boxes[:, :2], index.boxes[:, :2] + index.boxes[:, 2:]), 1)
    sides, edges = masks[:, 2:] - masks[:, :2], np.tile(limits, 2)
    near = abs(boxes.clip(0, edges) - masks.clip(0, edges)) <= np.tile(sides * 0.15, 2).clip(min=2)
    wrong = ~near.all(1) & ~np.isnan(masks[:, 0]) & ~index.crowd & ~index.model_masks
    findings.note_where(
        Problem.BOX_REPLACED if repair else Problem.BOX_DISAGREES, wrong, index.describe
    )
    if not (repair and wrong.any()):
        return index
    if (abs(index.boxes - masks)[wrong] <= 2).all(1).mean() > 0.9:
        findings.note_where(Problem.CORNERS_REPLACED, wrong, index.describe)
    repaired = np.where(wrong[:, None], np.concatenate((masks[:, :2], sides), 1), index.boxes)
    return replace(index, boxes=repaired, areas=np.where(wrong, np.nan, index.areas))


def _by_convention(
    written: Index, limits: np.ndarray, settings: DataSettings, can_choose: bool
) -> Index:
    """The index with its boxes as x, y, width and height in pixels. Stops if that is in doubt."""
    index, chosen = in_pixels(written, limits), settings.box_format
    has_mask = index.has_mask
    if not chosen and settings.repair_boxes and has_mask.all():  # then the masks decide
        return index
    corners = _mask_corners(index)
    extents = as_xywh(corners, "xyxy")
    doubtful = ~(abs(index.boxes - extents) < 1e-6).all(1) & index.boxes.any(1)
    if not chosen and can_choose and index is not written and doubtful.any():
        raise unclear_boxes(index.describe(int(doubtful.argmax())), None, can_choose)
    is_settled = chosen == "xywh" or (chosen and not can_choose)
    if not is_settled and (better := better_format(index, limits, doubtful, chosen)):
        raise unclear_boxes(index.describe(better[1]), better[0], can_choose)
    if is_settled or not chosen:
        return index
    boxes = np.where(doubtful[:, None], as_xywh(index.boxes, chosen), index.boxes)
    return replace(index, boxes=boxes, areas=np.where(has_mask, index.areas, np.nan))


def audit_objects(
    index: Index, settings: DataSettings, findings: Findings, plain_boxes: bool = True
) -> Index:
    """Drop the boxes that cover nothing, repair what masks can, and note the rest.

    With `plain_boxes`, the labels gave each box as four numbers, which `data.box_format` explains.
    """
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
        index = _by_convention(index, limits, settings, plain_boxes)
        index = _repair_boxes(index, limits, settings.repair_boxes, findings)
        index = with_boxes_around_points(index, limits, findings)
        start, sides = index.boxes[:, :2], index.boxes[:, 2:]
        visible = np.minimum(start + sides, limits) - np.maximum(start, 0)
        usable = (visible > 0).all(1) & np.isfinite(index.boxes).all(1)
        leaving = usable & ((start < -1) | (start + sides > limits + 1)).any(1)
        findings.note_where(Problem.EMPTY_BOX, ~usable, index.describe)
        findings.note_where(Problem.BOX_LEAVES_IMAGE, leaving, index.describe)
    index = index.select_objects(usable)
    note_misplaced_points(index, findings)
    findings.note_where(Problem.EMPTY_IMAGE, np.diff(index.object_offsets) == 0, index.file)
    return index
